include: ../_answers_yaml
task: eq_rephrased_minor
tag: [factgap_eq, factgap_figure4]
metadata:
  version: 1.1
  factgap:
    description: EntityQuestions, the test pool after a minor rewording, zero-shot
    family: eq
    questions: minor
    style: zero_shot
