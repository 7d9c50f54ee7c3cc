# Every table of the paper. Experiments on the same model and data set share a workspace, so each arm is trained once.
#
# Not the paper's by default: the writer of the analyses (qa.yaml), the rewordings (rephrasing.yaml), and FActScore's
# judge, splitter and retriever (wikibios.yaml). Change them for all the files at once, as those must agree.
# To do as the paper does, with a key in OPENAI_API_KEY:
#   factgap run paper/all --set 'demonstrations.writer={url: "https://api.openai.com/v1", model: gpt-4o}' --set evaluation.rephrase_with=writer --set 'factscore.judge={url: "https://api.openai.com/v1", model: gpt-3.5-turbo-0125}' --set 'factscore.splitter={url: "https://api.openai.com/v1", model: gpt-3.5-turbo-0125}' --set factscore.retriever=sentence-transformers/gtr-t5-large
include: [qa.yaml, wikibios.yaml, ood.yaml, prompts.yaml, rephrasing.yaml, five_percent.yaml, perturbed.yaml]
out: runs/paper/all
reuse: runs/paper
