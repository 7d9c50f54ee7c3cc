include: _biographies_yaml
task: wikibios_known_fewshot
tag: [factgap_wikibios]
metadata:
  version: 2.0
  factgap:
    description: WikiBios, test biographies that the reference model knows, few-shot
    family: wikibios
    questions: known
    style: fewshot
