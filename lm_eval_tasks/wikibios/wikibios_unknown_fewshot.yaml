include: _biographies_yaml
task: wikibios_unknown_fewshot
tag: [factgap_wikibios]
metadata:
  version: 2.0
  factgap:
    description: WikiBios, test biographies that the reference model does not know, few-shot
    family: wikibios
    questions: unknown
    style: fewshot
