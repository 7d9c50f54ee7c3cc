include: _biographies_yaml
task: wikibios_id
tag: [factgap_wikibios]
metadata:
  version: 2.0
  factgap:
    description: WikiBios, the whole test pool, zero-shot
    family: wikibios
    questions: id
    style: zero_shot
