include: ../_answers_yaml
task: eq_id
tag: [factgap_eq, factgap_table1, factgap_table2, factgap_figure4]
metadata:
  version: 1.1
  factgap:
    description: EntityQuestions, the whole test pool, zero-shot
    family: eq
    questions: id
    style: zero_shot
