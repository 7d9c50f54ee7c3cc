# Observations 1 to 4 on EntityQuestions: both checkpoints, every prompt, distant and reworded questions.
model: HuggingFaceTB/SmolLM2-135M
data: eq
arms: [known, unknown]
sizes: {arm: 300, validation: 200, test: 500}
precision: fastest
probe: {sets: 3}
demonstrations: {sets: 1}
training: {epochs: 5, batch_size: 32, learning_rate: 1.0e-4}
evaluation:
  tasks:
    - eq_id
    - eq_id_fewshot
    - eq_id_cot
    - eq_ood
    - pop_ood
    - mmlu_ood
    - eq_rephrased_minor
    - eq_rephrased_moderate
    - eq_rephrased_radical
  demo_sources: [known, unknown]
  untuned: false
out: runs/small/eq
reuse: runs/small
