include: ../_answers_yaml
task: popqa_unknown_cot
tag: [factgap_popqa]
metadata:
  version: 2.0
  factgap:
    description: PopQA, test questions that the reference model does not know, few-shot with chain of thought
    family: popqa
    questions: unknown
    style: cot
