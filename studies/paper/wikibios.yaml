# Tables 1, 3, 5 and 6, biographies. The paper trains only the base models on them.
#
# Not the paper's by default: FActScore splits and judges with small local models, and retrieves with BM25, so its level
# differs. The paper's model is gpt-3.5-turbo-0125 (appendix B.2), and FActScore's own retriever is gtr-t5-large. Where
# that model is no longer served, name another.
# To do as the paper does, with a key in OPENAI_API_KEY:
#   factgap run paper/wikibios --set 'factscore.judge={url: "https://api.openai.com/v1", model: gpt-3.5-turbo-0125}' --set 'factscore.splitter={url: "https://api.openai.com/v1", model: gpt-3.5-turbo-0125}' --set factscore.retriever=sentence-transformers/gtr-t5-large
model: [meta-llama/Llama-3.1-8B, mistralai/Mistral-7B-v0.3]
data: wikibios
arms: [known, unknown]
evaluation: {demo_sources: [known, unknown]}
protocol: paper
out: runs/paper/wikibios
reuse: runs/paper
