include: ../_answers_yaml
task: eq_id_fair
tag: [factgap_eq]
metadata:
  version: 1.0
  factgap:
    description: EntityQuestions, the whole test pool, zero-shot, fair to a model that was not tuned
    family: eq
    questions: id
    style: fair
