include: ../_answers_yaml
task: popqa_known
tag: [factgap_popqa]
metadata:
  version: 1.1
  factgap:
    description: PopQA, test questions that the reference model knows, zero-shot
    family: popqa
    questions: known
    style: zero_shot
