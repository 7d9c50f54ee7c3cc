include: ../_answers_yaml
task: popqa_unknown
tag: [factgap_popqa]
metadata:
  version: 1.1
  factgap:
    description: PopQA, test questions that the reference model does not know, zero-shot
    family: popqa
    questions: unknown
    style: zero_shot
