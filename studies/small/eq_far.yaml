# Tuned on EntityQuestions and tested on MMLU. It only shows the path, since a model this small is at chance there.
model: HuggingFaceTB/SmolLM2-135M
data: eq
arms: [known, unknown]
sizes: {arm: 32, validation: 4, test: 200}
probe: {sets: 1}
demonstrations: {sets: 1}
training: {epochs: 6, batch_size: 8, learning_rate: 1.0e-3, lora: {rank: 16}}
evaluation: {tasks: [eq_id, mmlu_ood], checkpoints: [convergence], untuned: false}
out: runs/small/eq_far
reuse: runs/small
