include: ../_answers_yaml
task: eq_known_cot
tag: [factgap_eq]
metadata:
  version: 2.0
  factgap:
    description: EntityQuestions, test questions that the reference model knows, few-shot with chain of thought
    family: eq
    questions: known
    style: cot
