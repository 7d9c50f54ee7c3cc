include: ../_answers_yaml
task: mmlu_qa_id
tag: [factgap_mmlu_qa, factgap_table1]
metadata:
  version: 2.0
  factgap:
    description: MMLU, the whole test pool, zero-shot
    family: mmlu_qa
    questions: id
    style: zero_shot
