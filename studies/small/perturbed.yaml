# Observation 5, on an instruct model, with LoRA at ten times the full rate.
# Only facts that the model answers until they are perturbed are used. It replies in sentences, so it gets room for one.
model: HuggingFaceTB/SmolLM2-135M-Instruct
data: eq
arms: [clean, perturbed]
seeds: [0, 1, 2]
sizes: {arm: 200, validation: 200}
probe: {sets: 1}
demonstrations: {sets: 1, search: 32}
decoding: {answer_tokens: 24}
training: {epochs: 5, batch_size: 32, learning_rate: 1.0e-3, lora: {rank: 16}}
evaluation:
  tasks: [eq_clean, eq_perturbed, eq_clean_cot, eq_perturbed_cot]
  checkpoints: [convergence]
  untuned: false
out: runs/small/perturbed
reuse: runs/small
