include: _biographies_yaml
task: wikibios_known_fair
tag: [factgap_wikibios]
metadata:
  version: 1.0
  factgap:
    description: WikiBios, test biographies that the reference model knows, zero-shot, fair to a model that was not tuned
    family: wikibios
    questions: known
    style: fair
