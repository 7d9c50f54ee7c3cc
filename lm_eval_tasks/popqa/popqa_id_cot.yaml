include: ../_answers_yaml
task: popqa_id_cot
tag: [factgap_popqa, factgap_table3, factgap_table7]
metadata:
  version: 2.0
  factgap:
    description: PopQA, the whole test pool, few-shot with chain of thought
    family: popqa
    questions: id
    style: cot
