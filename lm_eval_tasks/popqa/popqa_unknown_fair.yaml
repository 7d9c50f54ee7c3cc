include: ../_answers_yaml
task: popqa_unknown_fair
tag: [factgap_popqa]
metadata:
  version: 1.0
  factgap:
    description: PopQA, test questions that the reference model does not know, zero-shot, fair to a model that was not tuned
    family: popqa
    questions: unknown
    style: fair
