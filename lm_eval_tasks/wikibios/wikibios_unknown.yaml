include: _biographies_yaml
task: wikibios_unknown
tag: [factgap_wikibios]
metadata:
  version: 2.0
  factgap:
    description: WikiBios, test biographies that the reference model does not know, zero-shot
    family: wikibios
    questions: unknown
    style: zero_shot
