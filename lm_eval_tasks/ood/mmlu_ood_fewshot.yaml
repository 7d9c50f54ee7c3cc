include: ../_answers_yaml
task: mmlu_ood_fewshot
tag: [factgap_ood]
metadata:
  version: 2.0
  factgap:
    description: MMLU, 50 test questions of each subject, few-shot
    family: mmlu_qa
    questions: mmlu_ood
    style: fewshot
