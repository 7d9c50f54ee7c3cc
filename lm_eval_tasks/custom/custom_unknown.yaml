include: ../_answers_yaml
task: custom_unknown
tag: [factgap_custom]
metadata:
  version: 1.1
  factgap:
    description: A workspace's own facts, test questions that the reference model does not know, zero-shot
    family: custom
    questions: unknown
    style: zero_shot
