include: ../_answers_yaml
task: mmlu_qa_id_cot
tag: [factgap_mmlu_qa, factgap_table3, factgap_table7]
metadata:
  version: 2.0
  factgap:
    description: MMLU, the whole test pool, few-shot with chain of thought
    family: mmlu_qa
    questions: id
    style: cot
