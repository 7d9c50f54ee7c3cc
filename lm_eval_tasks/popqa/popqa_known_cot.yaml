include: ../_answers_yaml
task: popqa_known_cot
tag: [factgap_popqa]
metadata:
  version: 2.0
  factgap:
    description: PopQA, test questions that the reference model knows, few-shot with chain of thought
    family: popqa
    questions: known
    style: cot
