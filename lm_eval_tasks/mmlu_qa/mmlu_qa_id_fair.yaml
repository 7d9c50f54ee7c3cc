include: ../_answers_yaml
task: mmlu_qa_id_fair
tag: [factgap_mmlu_qa]
metadata:
  version: 1.0
  factgap:
    description: MMLU, the whole test pool, zero-shot, fair to a model that was not tuned
    family: mmlu_qa
    questions: id
    style: fair
