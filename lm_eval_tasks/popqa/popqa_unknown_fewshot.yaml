include: ../_answers_yaml
task: popqa_unknown_fewshot
tag: [factgap_popqa]
metadata:
  version: 1.1
  factgap:
    description: PopQA, test questions that the reference model does not know, few-shot
    family: popqa
    questions: unknown
    style: fewshot
