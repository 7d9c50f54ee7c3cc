include: ../_answers_yaml
task: mmlu_qa_id_fewshot
tag: [factgap_mmlu_qa, factgap_table3, factgap_table6]
metadata:
  version: 2.0
  factgap:
    description: MMLU, the whole test pool, few-shot
    family: mmlu_qa
    questions: id
    style: fewshot
