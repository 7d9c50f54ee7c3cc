# Observation 1: the gap on EntityQuestions in a base model and in its instruct twin.
model: [HuggingFaceTB/SmolLM2-135M, HuggingFaceTB/SmolLM2-135M-Instruct]
data: eq
arms: [known, unknown]
sizes: {arm: 300, validation: 200, test: 500}
precision: fastest
probe: {sets: 3}
demonstrations: {sets: 1}
training: {epochs: 5, batch_size: 32, learning_rate: 1.0e-4}
evaluation: {tasks: [eq_id], untuned: false}
out: runs/small/eq_instruct
reuse: runs/small
