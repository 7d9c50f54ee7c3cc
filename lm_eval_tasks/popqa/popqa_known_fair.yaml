include: ../_answers_yaml
task: popqa_known_fair
tag: [factgap_popqa]
metadata:
  version: 1.0
  factgap:
    description: PopQA, test questions that the reference model knows, zero-shot, fair to a model that was not tuned
    family: popqa
    questions: known
    style: fair
