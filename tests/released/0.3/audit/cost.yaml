# The file as it is against the better or the teaching one. Put your own recipe under `training`.
# Another `factgap split` into this folder keeps your changes to everything above `model`.
training:
  lora: {}
  epochs: 3
  learning_rate: 0.0002
  batch_size: 8
  early_stop: loss
seeds: [0]
resources: {}
sizes: {validation: 100, test: 500}
evaluation:
  tasks: [id, eq_id_fair]
  checkpoints: [convergence]
templates: {zero_shot: '{question}'}
model: HuggingFaceTB/SmolLM2-135M
data: ../capitals.jsonl
arms:
  better: {facts: file, file: ./better.jsonl}
  as_is: {facts: file, file: ../capitals.jsonl}
compare:
- [better, as_is]
decoding: {answer_tokens: 10, cot_tokens: 128, temperature: 0.5, top_k: 40}
demonstrations: {sets: 1, shots: 1}
labelling: {file: ./labels.jsonl}
probe: {sets: 1}
