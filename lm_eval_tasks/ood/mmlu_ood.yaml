include: ../_answers_yaml
task: mmlu_ood
tag: [factgap_ood, factgap_table2]
metadata:
  version: 2.0
  factgap:
    description: MMLU, 50 test questions of each subject, zero-shot
    family: mmlu_qa
    questions: mmlu_ood
    style: zero_shot
