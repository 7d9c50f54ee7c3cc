include: ../_answers_yaml
task: eq_rephrased_radical
tag: [factgap_eq, factgap_figure4]
metadata:
  version: 1.1
  factgap:
    description: EntityQuestions, the test pool after a radical rewording, zero-shot
    family: eq
    questions: radical
    style: zero_shot
