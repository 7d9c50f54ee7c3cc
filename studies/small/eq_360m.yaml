# The gap on EntityQuestions in a larger model.
model: HuggingFaceTB/SmolLM2-360M
data: eq
arms: [known, unknown]
sizes: {arm: 300, validation: 200, test: 500}
probe: {sets: 3}
demonstrations: {sets: 1}
training: {epochs: 5, batch_size: 32, learning_rate: 1.0e-4}
evaluation: {tasks: [eq_id], untuned: false}
out: runs/small/eq_360m
reuse: runs/small
