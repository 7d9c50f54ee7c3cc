include: ../_answers_yaml
task: eq_id_cot
tag: [factgap_eq, factgap_table3, factgap_table7]
metadata:
  version: 2.0
  factgap:
    description: EntityQuestions, the whole test pool, few-shot with chain of thought
    family: eq
    questions: id
    style: cot
