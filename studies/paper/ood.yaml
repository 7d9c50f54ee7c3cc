# Table 2: models tuned on EntityQuestions, tested further and further from it.
#
# No writer and no judge takes part here.
model:
  - meta-llama/Llama-3.1-8B
  - meta-llama/Llama-3.1-8B-Instruct
  - mistralai/Mistral-7B-v0.3
  - mistralai/Mistral-7B-Instruct-v0.3
data: eq
arms: [known, unknown]
evaluation: {tasks: [eq_id, eq_ood, pop_ood, mmlu_ood]}
protocol: paper
out: runs/paper/ood
reuse: runs/paper
