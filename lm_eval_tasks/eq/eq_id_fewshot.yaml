include: ../_answers_yaml
task: eq_id_fewshot
tag: [factgap_eq, factgap_table3, factgap_table6]
metadata:
  version: 1.1
  factgap:
    description: EntityQuestions, the whole test pool, few-shot
    family: eq
    questions: id
    style: fewshot
