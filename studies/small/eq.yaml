# Observations 2 to 4, on the instruct model of `eq_instruct`: every prompt, other relations and reworded questions.
# A model twelve times its size writes the analyses.
model: HuggingFaceTB/SmolLM2-135M-Instruct
data: eq
arms: [known, unknown]
seeds: [0, 1, 2]
sizes: {arm: 300, validation: 200, test: 500}
probe: {sets: 3}
demonstrations: {sets: 1, writer: HuggingFaceTB/SmolLM2-1.7B-Instruct}
training: {epochs: 5, batch_size: 32, learning_rate: 1.0e-4}
evaluation:
  tasks: [eq_id, eq_id_fewshot, eq_id_cot, eq_ood, pop_ood, eq_rephrased_radical]
  demo_sources: [known, unknown]
  checkpoints: [convergence]
  untuned: false
out: runs/small/eq
reuse: runs/small
