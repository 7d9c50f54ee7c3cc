include: _biographies_yaml
task: wikibios_id_fair
tag: [factgap_wikibios]
metadata:
  version: 1.0
  factgap:
    description: WikiBios, the whole test pool, zero-shot, fair to a model that was not tuned
    family: wikibios
    questions: id
    style: fair
