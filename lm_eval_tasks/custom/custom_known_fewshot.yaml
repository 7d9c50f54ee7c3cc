include: ../_answers_yaml
task: custom_known_fewshot
tag: [factgap_custom]
metadata:
  version: 1.1
  factgap:
    description: A workspace's own facts, test questions that the reference model knows, few-shot
    family: custom
    questions: known
    style: fewshot
