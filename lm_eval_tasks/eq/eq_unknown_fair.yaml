include: ../_answers_yaml
task: eq_unknown_fair
tag: [factgap_eq]
metadata:
  version: 1.0
  factgap:
    description: EntityQuestions, test questions that the reference model does not know, zero-shot, fair to a model that was not tuned
    family: eq
    questions: unknown
    style: fair
