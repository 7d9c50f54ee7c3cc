# MMLU, on the smallest SmolLM2 that is above chance there. It is cut to what one CPU core does in minutes.
model: HuggingFaceTB/SmolLM2-1.7B
data: mmlu
arms: [known, unknown]
sizes: {arm: 32, validation: 4, test: 100}
precision: fastest
demonstrations: {sets: 1}
training: {epochs: 3, batch_size: 8, learning_rate: 1.0e-3, lora: {rank: 16}}
evaluation: {tasks: [id], checkpoints: [convergence], untuned: false}
out: runs/small/mmlu
reuse: runs/small
