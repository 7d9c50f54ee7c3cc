include: ../_answers_yaml
task: eq_ood_cot
tag: [factgap_ood, factgap_eq]
metadata:
  version: 2.0
  factgap:
    description: EntityQuestions, 3,000 questions of relations that no arm trains on, few-shot with chain of thought
    family: eq
    questions: eq_ood
    style: cot
