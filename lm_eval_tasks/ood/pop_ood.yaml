include: ../_answers_yaml
task: pop_ood
tag: [factgap_ood, factgap_table2]
metadata:
  version: 1.1
  factgap:
    description: PopQA's test pool, in the prompts of EntityQuestions, zero-shot
    family: eq
    questions: pop_ood
    style: zero_shot
