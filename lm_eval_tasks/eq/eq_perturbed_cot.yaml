include: ../_answers_yaml
task: eq_perturbed_cot
tag: [factgap_eq, factgap_table4]
metadata:
  version: 1.1
  factgap:
    description: EntityQuestions, the same Known questions with $& inside the subject, told to clean the question first, judged by containment
    family: eq
    questions: perturbed
    style: clean_first
