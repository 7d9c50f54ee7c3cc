include: ../_answers_yaml
task: eq_ood_fewshot
tag: [factgap_ood, factgap_eq]
metadata:
  version: 1.1
  factgap:
    description: EntityQuestions, 3,000 questions of relations that no arm trains on, few-shot
    family: eq
    questions: eq_ood
    style: fewshot
