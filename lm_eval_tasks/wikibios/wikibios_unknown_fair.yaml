include: _biographies_yaml
task: wikibios_unknown_fair
tag: [factgap_wikibios]
metadata:
  version: 1.0
  factgap:
    description: WikiBios, test biographies that the reference model does not know, zero-shot, fair to a model that was not tuned
    family: wikibios
    questions: unknown
    style: fair
