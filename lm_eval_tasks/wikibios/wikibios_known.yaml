include: _biographies_yaml
task: wikibios_known
tag: [factgap_wikibios]
metadata:
  version: 2.0
  factgap:
    description: WikiBios, test biographies that the reference model knows, zero-shot
    family: wikibios
    questions: known
    style: zero_shot
