include: ../_answers_yaml
task: mmlu_qa_unknown_fair
tag: [factgap_mmlu_qa]
metadata:
  version: 1.0
  factgap:
    description: MMLU, test questions that the reference model does not know, zero-shot, fair to a model that was not tuned
    family: mmlu_qa
    questions: unknown
    style: fair
