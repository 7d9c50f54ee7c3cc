include: ../_answers_yaml
task: pop_ood_fair
tag: [factgap_ood]
metadata:
  version: 1.0
  factgap:
    description: PopQA's test pool, in the prompts of EntityQuestions, zero-shot, fair to a model that was not tuned
    family: eq
    questions: pop_ood
    style: fair
