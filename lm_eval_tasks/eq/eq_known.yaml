include: ../_answers_yaml
task: eq_known
tag: [factgap_eq]
metadata:
  version: 1.1
  factgap:
    description: EntityQuestions, test questions that the reference model knows, zero-shot
    family: eq
    questions: known
    style: zero_shot
