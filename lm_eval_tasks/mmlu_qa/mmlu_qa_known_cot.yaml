include: ../_answers_yaml
task: mmlu_qa_known_cot
tag: [factgap_mmlu_qa]
metadata:
  version: 2.0
  factgap:
    description: MMLU, test questions that the reference model knows, few-shot with chain of thought
    family: mmlu_qa
    questions: known
    style: cot
