# Do radically reworded questions lower accuracy? That takes many questions, but one seed: a checkpoint meets itself.
model: HuggingFaceTB/SmolLM2-135M-Instruct
data: eq
arms: [known, unknown]
sizes: {arm: 300, validation: 200, test: 1600}
probe: {sets: 3}
demonstrations: {sets: 1}
training: {epochs: 5, batch_size: 32, learning_rate: 1.0e-4}
evaluation:
  tasks: [eq_id, eq_rephrased_radical]
  checkpoints: [convergence]
  untuned: false
out: runs/small/eq_rephrased
reuse: runs/small
