# Observation 1: the gap on EntityQuestions at both checkpoints, in an instruct model and its base, on all 2,000 questions.
model: [HuggingFaceTB/SmolLM2-135M-Instruct, HuggingFaceTB/SmolLM2-135M]
data: eq
arms: [known, unknown]
seeds: [0, 1, 2]
sizes: {arm: 300, validation: 200}
probe: {sets: 3}
demonstrations: {sets: 1}
training: {epochs: 5, batch_size: 32, learning_rate: 1.0e-4}
evaluation: {tasks: [eq_id], untuned: false}
out: runs/small/eq_instruct
reuse: runs/small
