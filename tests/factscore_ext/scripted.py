"""Stand-ins with known behaviour: a splitter, a judge, and a chat model."""

import re

from factscore_ext.verify import Verdict
from tests.scripted_judge import verdict_by_words


def words(text):
    return set(re.findall(r"\w+", text.lower()))


class TableSplitter:
    name = "table"

    def __init__(self, table):
        self.table = table

    def split(self, sentences):
        return [self.table.get(sentence, [sentence]) for sentence in sentences]


class WordJudge:
    """A claim is supported if its evidence has all of its words."""

    name = "words"

    def __init__(self, verdicts=None):
        self.verdicts = verdicts or {}
        self.seen = []

    def judge(self, claims):
        self.seen += claims
        return [
            self.verdicts.get(claim.text, Verdict(words(claim.text) <= words(" ".join([claim.title, *claim.evidence]))))
            for claim in claims
        ]


def chat(reply):
    """An OpenAI-compatible answer. `reply(last message)` gives the content, or a number to fail with that status."""

    def answer(request):
        content = reply(request.body["messages"][-1]["content"])
        if isinstance(content, int):
            return content, {"error": {"message": "scripted failure"}}, {}
        return 200, {"choices": [{"index": 0, "message": {"role": "assistant", "content": content}}]}, {}

    return answer


def by_words(question):
    """What `WordJudge` does, as a chat model. It also answers the grader, which shares FActScore's judge."""
    if verdict := verdict_by_words(question):
        return verdict
    evidence, _, claim = question.rpartition("\nClaim: ")
    return str(words(claim.partition("\n")[0]) <= words(evidence))
