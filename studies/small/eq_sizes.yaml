# The gap at three sizes of model, under one recipe that is light enough for the largest on a CPU.
model: [HuggingFaceTB/SmolLM2-135M, HuggingFaceTB/SmolLM2-1.7B, HuggingFaceTB/SmolLM2-360M]
data: eq
arms: [known, unknown]
sizes: {arm: 128, validation: 16, test: 400}
probe: {sets: 3}
demonstrations: {sets: 1}
training: {epochs: 6, batch_size: 16, learning_rate: 1.0e-3, lora: {rank: 16}}
evaluation: {tasks: [eq_id], checkpoints: [convergence], untuned: false}
out: runs/small/eq_sizes
reuse: runs/small
