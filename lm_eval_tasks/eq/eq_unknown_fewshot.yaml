include: ../_answers_yaml
task: eq_unknown_fewshot
tag: [factgap_eq]
metadata:
  version: 1.1
  factgap:
    description: EntityQuestions, test questions that the reference model does not know, few-shot
    family: eq
    questions: unknown
    style: fewshot
