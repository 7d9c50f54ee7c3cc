include: ../_answers_yaml
task: custom_known_cot
tag: [factgap_custom]
metadata:
  version: 2.0
  factgap:
    description: A workspace's own facts, test questions that the reference model knows, few-shot with chain of thought
    family: custom
    questions: known
    style: cot
