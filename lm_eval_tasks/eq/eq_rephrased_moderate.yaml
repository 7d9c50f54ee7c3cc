include: ../_answers_yaml
task: eq_rephrased_moderate
tag: [factgap_eq, factgap_figure4]
metadata:
  version: 1.1
  factgap:
    description: EntityQuestions, the test pool after a moderate rewording, zero-shot
    family: eq
    questions: moderate
    style: zero_shot
