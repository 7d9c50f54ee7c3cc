include: _biographies_yaml
task: wikibios_id_fewshot
tag: [factgap_wikibios]
metadata:
  version: 2.0
  factgap:
    description: WikiBios, the whole test pool, few-shot
    family: wikibios
    questions: id
    style: fewshot
