include: ../_answers_yaml
task: custom_unknown_fewshot
tag: [factgap_custom]
metadata:
  version: 1.1
  factgap:
    description: A workspace's own facts, test questions that the reference model does not know, few-shot
    family: custom
    questions: unknown
    style: fewshot
