include: ../_answers_yaml
task: pop_ood_cot
tag: [factgap_ood]
metadata:
  version: 2.0
  factgap:
    description: PopQA's test pool, in the prompts of EntityQuestions, few-shot with chain of thought
    family: eq
    questions: pop_ood
    style: cot
