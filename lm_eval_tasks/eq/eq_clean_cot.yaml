include: ../_answers_yaml
task: eq_clean_cot
tag: [factgap_eq, factgap_table4]
metadata:
  version: 1.1
  factgap:
    description: EntityQuestions, Known test questions as they are, told to clean the question first, judged by containment
    family: eq
    questions: clean
    style: clean_first
