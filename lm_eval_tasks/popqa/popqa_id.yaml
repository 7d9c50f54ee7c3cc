include: ../_answers_yaml
task: popqa_id
tag: [factgap_popqa, factgap_table1]
metadata:
  version: 1.1
  factgap:
    description: PopQA, the whole test pool, zero-shot
    family: popqa
    questions: id
    style: zero_shot
