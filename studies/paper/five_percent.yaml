# Figure 6 and appendix B.5: a twentieth of PopQA against all of it, with and without prompts.
#
# Not the paper's by default: the untuned model writes the analyses of the chain-of-thought demonstrations. The paper's
# are by GPT-4o (appendix C says GPT-4).
# To do as the paper does, with a key in OPENAI_API_KEY:
#   factgap run paper/five_percent --set 'demonstrations.writer={url: "https://api.openai.com/v1", model: gpt-4o}'
model: [meta-llama/Llama-3.1-8B, mistralai/Mistral-7B-v0.3]
data: popqa
arms:
  all: {}
  five_percent: {facts: all, fraction: 0.05}
training: {epochs: 10}
evaluation: {checkpoints: [early_stop]}
protocol: paper
out: runs/paper/five_percent
reuse: runs/paper
