# Tables 1 and 3, question answering: the gap at both checkpoints, zero-shot and with prompts.
#
# Not the paper's by default: the untuned model writes the analyses of the chain-of-thought demonstrations. The paper's
# are by GPT-4o (appendix C says GPT-4).
# To do as the paper does, with a key in OPENAI_API_KEY:
#   factgap run paper/qa --set 'demonstrations.writer={url: "https://api.openai.com/v1", model: gpt-4o}'
model:
  - meta-llama/Llama-3.1-8B
  - meta-llama/Llama-3.1-8B-Instruct
  - mistralai/Mistral-7B-v0.3
  - mistralai/Mistral-7B-Instruct-v0.3
data: [eq, popqa, mmlu]
arms: [known, unknown]
protocol: paper
out: runs/paper/qa
reuse: runs/paper
