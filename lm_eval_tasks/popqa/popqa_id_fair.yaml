include: ../_answers_yaml
task: popqa_id_fair
tag: [factgap_popqa]
metadata:
  version: 1.0
  factgap:
    description: PopQA, the whole test pool, zero-shot, fair to a model that was not tuned
    family: popqa
    questions: id
    style: fair
