include: ../_answers_yaml
task: custom_id_fewshot
tag: [factgap_custom]
metadata:
  version: 1.1
  factgap:
    description: A workspace's own facts, the whole test pool, few-shot
    family: custom
    questions: id
    style: fewshot
