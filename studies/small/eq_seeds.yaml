# How much of the gap on EntityQuestions is the luck of training?
model: HuggingFaceTB/SmolLM2-135M
data: eq
arms: [known, unknown]
seeds: [0, 1, 2]
sizes: {arm: 300, validation: 200, test: 500}
probe: {sets: 3}
demonstrations: {sets: 1}
training: {epochs: 5, batch_size: 32, learning_rate: 1.0e-4}
evaluation: {tasks: [eq_id], untuned: false}
out: runs/small/eq_seeds
reuse: runs/small
