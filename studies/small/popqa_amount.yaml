# Section 6.1: a twentieth of PopQA against all of it. The pool is cut so that a twentieth is 300.
model: HuggingFaceTB/SmolLM2-135M
data: popqa
arms:
  all: {training: {batch_size: 128}}
  five_percent: {facts: all, fraction: 0.05}
compare: [[all, five_percent]]
sizes: {arm: 300, train: 6400, validation: 200, test: 500}
probe: {sets: 3}
demonstrations: {sets: 1}
training: {epochs: 5, batch_size: 32, learning_rate: 1.0e-4}
evaluation: {tasks: [id, id_fewshot], untuned: false}
out: runs/small/popqa_amount
reuse: runs/small
