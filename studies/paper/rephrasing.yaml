# Figure 4: the test questions, reworded at three levels.
#
# Not the paper's by default: each relation has one shipped, model-written rewording a level. In the paper, GPT-4o
# rewords each question (appendix D says GPT-4).
# To do as the paper does, with a key in OPENAI_API_KEY:
#   factgap run paper/rephrasing --set 'demonstrations.writer={url: "https://api.openai.com/v1", model: gpt-4o}' --set evaluation.rephrase_with=writer
model: meta-llama/Llama-3.1-8B
data: eq
arms: [known, unknown]
evaluation: {tasks: [eq_id, eq_rephrased_minor, eq_rephrased_moderate, eq_rephrased_radical]}
protocol: paper
out: runs/paper/rephrasing
reuse: runs/paper
