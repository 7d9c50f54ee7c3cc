include: ../_answers_yaml
task: eq_known_fewshot
tag: [factgap_eq]
metadata:
  version: 1.1
  factgap:
    description: EntityQuestions, test questions that the reference model knows, few-shot
    family: eq
    questions: known
    style: fewshot
