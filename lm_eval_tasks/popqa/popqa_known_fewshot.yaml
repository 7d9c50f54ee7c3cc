include: ../_answers_yaml
task: popqa_known_fewshot
tag: [factgap_popqa]
metadata:
  version: 1.1
  factgap:
    description: PopQA, test questions that the reference model knows, few-shot
    family: popqa
    questions: known
    style: fewshot
