# Observation 5, with LoRA at ten times the full rate.
# Only facts that the model answers until they are perturbed are used, so the pools are large, and the prompt is one
# that this model answers before it is tuned.
model: HuggingFaceTB/SmolLM2-135M
data: eq
arms: [clean, perturbed]
sizes: {arm: 300, validation: 2000}
precision: fastest
probe: {sets: 1}
demonstrations: {sets: 1, search: 32}
templates: {zero_shot: "Question: {question}\nAnswer:"}
training: {epochs: 5, batch_size: 32, learning_rate: 1.0e-3, lora: {rank: 16}}
evaluation:
  tasks: [eq_clean, eq_perturbed, eq_clean_cot, eq_perturbed_cot]
  checkpoints: [convergence]
  untuned: false
out: runs/small/perturbed
reuse: runs/small
