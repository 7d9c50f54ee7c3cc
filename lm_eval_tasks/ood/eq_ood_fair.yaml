include: ../_answers_yaml
task: eq_ood_fair
tag: [factgap_ood]
metadata:
  version: 1.0
  factgap:
    description: EntityQuestions, 3,000 questions of relations that no arm trains on, zero-shot, fair to a model that was not tuned
    family: eq
    questions: eq_ood
    style: fair
