include: ../_answers_yaml
task: pop_ood_fewshot
tag: [factgap_ood]
metadata:
  version: 1.1
  factgap:
    description: PopQA's test pool, in the prompts of EntityQuestions, few-shot
    family: eq
    questions: pop_ood
    style: fewshot
