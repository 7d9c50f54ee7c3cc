include: ../_answers_yaml
task: popqa_id_fewshot
tag: [factgap_popqa, factgap_table3, factgap_table6]
metadata:
  version: 1.1
  factgap:
    description: PopQA, the whole test pool, few-shot
    family: popqa
    questions: id
    style: fewshot
