include: ../_answers_yaml
task: eq_unknown_cot
tag: [factgap_eq]
metadata:
  version: 2.0
  factgap:
    description: EntityQuestions, test questions that the reference model does not know, few-shot with chain of thought
    family: eq
    questions: unknown
    style: cot
