include: ../_answers_yaml
task: eq_ood
tag: [factgap_ood, factgap_table2, factgap_eq]
metadata:
  version: 1.1
  factgap:
    description: EntityQuestions, 3,000 questions of relations that no arm trains on, zero-shot
    family: eq
    questions: eq_ood
    style: zero_shot
