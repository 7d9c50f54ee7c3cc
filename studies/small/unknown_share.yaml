# The demo's facts, from none Unknown to all.
# `half` is a file as it is. `dropped` and `abstain` are the two better files that `factgap split` would make of it.
model: HuggingFaceTB/SmolLM2-135M
data: cities
arms:
  known: {}
  quarter: {unknown_share: 0.25}
  half: {unknown_share: 0.5}
  three_quarters: {unknown_share: 0.75}
  unknown: {}
  dropped: {unknown_share: 0.5, drop_unknown: true}
  abstain: {unknown_share: 0.5, abstain: true}
compare: [[known, quarter], [known, half], [known, three_quarters], [known, unknown], [dropped, half], [abstain, half]]
sizes: {arm: 300, validation: 200, test: 500}
probe: {sets: 3}
demonstrations: {sets: 1}
training: {epochs: 5, batch_size: 32, learning_rate: 1.0e-4}
evaluation: {tasks: [id, id_fewshot], checkpoints: [convergence], untuned: false}
out: runs/small/unknown_share
reuse: runs/small
