"""A question as people type it: in lower case, as a search, or in passing.

Each form keeps every word that bears meaning, so none needs a writer or a judge. With them, a model learns that the
subject decides the answer, and not the shape of the question.
"""

import random

from factgap.splitting.questions.subjects import GAP, template_of
from factgap_core.facts import Fact
from factgap_core.text.words import language_of

_LEFT_OUT = {"a", "an", "the", "is", "are", "was", "were", "do", "does", "did", "'s", "’s"}
_IN_PASSING = ("Can you tell me: {}", "Quick question. {}", "Remind me, {}", "I was wondering: {}", "{} Thanks!")
_LONGEST = 300
"""In characters. A longer turn is more than a question, and may hold code."""


def forms_of(fact: Fact) -> list[str]:
    """In a random order. The fact needs its subject (`with_subjects`)."""
    question, draw = fact.question, random.Random(fact.question)
    if len(question) > _LONGEST or "\n" in question:
        return []
    is_english = language_of(question) == "en"
    forms = [question.lower().strip("¿?")]
    forms += [way.format(question) for way in draw.sample(_IN_PASSING, 2)] if is_english else []
    if template := template_of(fact):
        around = [word for word in template.replace(GAP, " ").strip("¿? ").split() if any(map(str.isalnum, word))]
        words = " ".join(word for word in around if not (is_english and word.lower() in _LEFT_OUT))
        if words:
            forms += [f"{fact.subject}: {words[0].lower()}{words[1:]}?", f"{words} ({fact.subject})"]
    forms = [form for form in dict.fromkeys(forms) if form != question]
    return draw.sample(forms, len(forms))
