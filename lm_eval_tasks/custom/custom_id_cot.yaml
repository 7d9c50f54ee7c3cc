include: ../_answers_yaml
task: custom_id_cot
tag: [factgap_custom]
metadata:
  version: 2.0
  factgap:
    description: A workspace's own facts, the whole test pool, few-shot with chain of thought
    family: custom
    questions: id
    style: cot
