"""Has a model fill a kind's template with famous subjects.

Left to imitate obscure subjects, a small model makes up more of them, and has a steady answer to hardly any. Asked for
famous ones, it drops the template. So it is asked for famous ones, and given the template's first words to go on from.
"""

from collections.abc import Mapping, Sequence
from itertools import cycle

from factgap.splitting.questions.subjects import GAP
from factgap.splitting.questions.written import Kind, can_be_imitated, distinct
from factgap_core.engines.interface import Continuation, Engine, Request, Sampling, seed_of
from factgap_core.facts import Fact, by_relation, shuffled
from factgap_core.prompts import Limits, Prompt

_CUE = "Question:"
_REQUEST = f"Here are some easy questions, about the most famous people, places and works in the world.\n{_CUE}"
_SHOWN = 3
_A_PROMPT = 16
_LIMITS = Limits(32, ("\n",))


def can_be_filled(engine: Engine, facts: Sequence[Fact]) -> bool:
    """Whether this kind has a template for names, and the model can be made to go on from its first words."""
    kind = Kind.of(facts)
    return bool(kind.templates) and kind.is_about_names and engine.gives_likelihoods


def famous_questions(
    engine: Engine, facts: Sequence[Fact], tries: Mapping[str | None, int], purpose: str, taken: Sequence[Fact] = ()
) -> list[Fact]:
    """As `written_questions`, for kinds that `can_be_filled`."""
    asked, requests = [], []
    for relation, own in by_relation(filter(can_be_imitated, facts)).items():
        kind = Kind.of(own)
        for start, template in zip(range(0, tries[relation], _A_PROMPT), cycle(kind.templates)):
            examples = shuffled(own, "famous", purpose, start)[:_SHOWN]
            prompt = Prompt(_REQUEST, tuple((_CUE, fact.question) for fact in examples), separator="\n")
            opening = template.partition(GAP)[0].rstrip()
            sampling = Sampling(_A_PROMPT, 1.0, 40, seed_of(purpose, relation, start))
            requests.append(Request(Continuation(prompt, opening) if opening else prompt, _LIMITS, sampling))
            asked.append((kind, opening, examples[0]))
    # The model must end the question as the template does. Where Henry Ford was founded, it would rather not ask.
    written = (
        kind.question_in(opening + reply.text, like)
        for (kind, opening, like), replies in zip(asked, engine.replies(requests, "Writing questions"), strict=True)
        for reply in replies
        if reply.is_whole
    )
    return distinct(written, [*facts, *taken])
