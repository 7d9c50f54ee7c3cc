include: ../_answers_yaml
task: mmlu_qa_unknown_cot
tag: [factgap_mmlu_qa]
metadata:
  version: 2.0
  factgap:
    description: MMLU, test questions that the reference model does not know, few-shot with chain of thought
    family: mmlu_qa
    questions: unknown
    style: cot
