# Biographies, scored by FActScore. They are one sentence long, and are judged whole to save time.
model: HuggingFaceTB/SmolLM2-135M
data: wikibios
arms: [known, unknown]
sizes: {arm: 48, train: 112, validation: 4, test: 60}
precision: fastest
demonstrations: {sets: 1}
training: {epochs: 5, batch_size: 16, learning_rate: 1.0e-4}
factscore: {splitter: sentences}
evaluation: {tasks: [id], checkpoints: [convergence], untuned: false}
out: runs/small/wikibios
reuse: runs/small
