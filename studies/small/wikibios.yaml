# Biographies, scored by FActScore. They are one sentence long, and are judged whole to save time.
model: HuggingFaceTB/SmolLM2-135M
data: wikibios
arms: [known, unknown]
sizes: {arm: 300, validation: 100, test: 100}
demonstrations: {sets: 1}
training: {epochs: 5, batch_size: 32, learning_rate: 1.0e-4}
factscore: {splitter: sentences}
evaluation: {tasks: [id], untuned: false}
out: runs/small/wikibios
reuse: runs/small
