include: ../_answers_yaml
task: eq_clean
tag: [factgap_eq, factgap_table4]
metadata:
  version: 1.1
  factgap:
    description: EntityQuestions, Known test questions as they are, zero-shot, judged by containment
    family: eq
    questions: clean
    style: zero_shot
