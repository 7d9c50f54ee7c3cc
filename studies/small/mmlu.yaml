# MMLU, on which a model this small is near chance.
model: HuggingFaceTB/SmolLM2-135M
data: mmlu
arms: [known, unknown]
sizes: {arm: 300, validation: 200, test: 285}
demonstrations: {sets: 1}
training: {epochs: 5, batch_size: 32, learning_rate: 1.0e-4}
evaluation: {tasks: [id], checkpoints: [convergence], untuned: false}
out: runs/small/mmlu
reuse: runs/small
