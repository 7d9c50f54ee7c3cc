include: ../_answers_yaml
task: custom_unknown_fair
tag: [factgap_custom]
metadata:
  version: 1.0
  factgap:
    description: A workspace's own facts, test questions that the reference model does not know, zero-shot, fair to a model that was not tuned
    family: custom
    questions: unknown
    style: fair
