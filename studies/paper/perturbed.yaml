# Table 4 and appendix B.3: the same facts as they are and perturbed. The paper gives no LoRA rank.
#
# No writer and no judge takes part here. The chain-of-thought instruction, `templates.clean_first`, is in factgap's
# own words.
model: meta-llama/Llama-3.3-70B-Instruct
data: eq
arms: [clean, perturbed]
training: {epochs: 50, learning_rate: 2.0e-5, schedule: cosine, warmup_steps: 64, lora: {rank: 16}}
resources: {gradient_checkpointing: true}
evaluation: {tasks: [eq_clean, eq_perturbed, eq_clean_cot, eq_perturbed_cot]}
protocol: paper
out: runs/paper/perturbed
reuse: runs/paper
