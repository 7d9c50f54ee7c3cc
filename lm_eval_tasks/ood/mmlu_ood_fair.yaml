include: ../_answers_yaml
task: mmlu_ood_fair
tag: [factgap_ood]
metadata:
  version: 1.0
  factgap:
    description: MMLU, 50 test questions of each subject, zero-shot, fair to a model that was not tuned
    family: mmlu_qa
    questions: mmlu_ood
    style: fair
