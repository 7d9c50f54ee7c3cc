include: ../_answers_yaml
task: mmlu_qa_known
tag: [factgap_mmlu_qa]
metadata:
  version: 2.0
  factgap:
    description: MMLU, test questions that the reference model knows, zero-shot
    family: mmlu_qa
    questions: known
    style: zero_shot
