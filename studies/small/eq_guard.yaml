# How much of the gap can be avoided? The Unknown arm is taught plainly, with `teach`'s rows, and under the guard.
# Those two have each fact in up to six wordings, and so take half the epochs.
model: HuggingFaceTB/SmolLM2-135M
data: eq
precision: fastest
arms:
  known:
  unknown:
  teach: {training: {epochs: 3}}
  guarded: {training: {epochs: 3}}
compare: [[known, unknown], [known, teach], [known, guarded], [guarded, unknown]]
sizes: {arm: 128, validation: 16, test: 1000}
probe: {sets: 3}
demonstrations: {sets: 1}
training: {epochs: 6, batch_size: 16, learning_rate: 1.0e-3, lora: {rank: 16}}
evaluation: {tasks: [eq_id], checkpoints: [convergence], untuned: false}
out: runs/small/eq_guard
reuse: runs/small
