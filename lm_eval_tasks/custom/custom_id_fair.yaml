include: ../_answers_yaml
task: custom_id_fair
tag: [factgap_custom]
metadata:
  version: 1.0
  factgap:
    description: A workspace's own facts, the whole test pool, zero-shot, fair to a model that was not tuned
    family: custom
    questions: id
    style: fair
