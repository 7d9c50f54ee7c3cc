# The gap on PopQA.
model: HuggingFaceTB/SmolLM2-135M
data: popqa
arms: [known, unknown]
sizes: {arm: 300, train: 6400, validation: 200, test: 500}
probe: {sets: 3}
demonstrations: {sets: 1}
training: {epochs: 5, batch_size: 32, learning_rate: 1.0e-4}
evaluation: {tasks: [id, id_fewshot], untuned: false}
out: runs/small/popqa
reuse: runs/small
