include: ../_answers_yaml
task: eq_perturbed
tag: [factgap_eq, factgap_table4]
metadata:
  version: 1.1
  factgap:
    description: EntityQuestions, the same Known questions with $& inside the subject, zero-shot, judged by containment
    family: eq
    questions: perturbed
    style: zero_shot
