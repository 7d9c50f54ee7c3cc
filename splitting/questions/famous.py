"""Has a model fill a kind's template with famous subjects.

Left to imitate obscure subjects, a small model makes up more of them, and has a steady answer to hardly any. Asked for
famous ones, it drops the template. So it is asked for famous ones, and given the template's first words to go on from.
A chat model imitates whatever subjects it is shown, so it sees none of the file's, only the template.
"""

import random
from collections.abc import Mapping, Sequence
from itertools import cycle

from factgap.splitting.questions.subjects import GAP
from factgap.splitting.questions.written import Kind, can_be_imitated, distinct
from factgap_core.engines.interface import Continuation, Engine, Request, Sampling, seed_of
from factgap_core.facts import Fact, by_relation, shuffled
from factgap_core.prompts import Limits, Prompt

_CUE = "Question:"
_REQUEST = f"Here are some easy questions, about the most famous people, places and works in the world.\n{_CUE}"
_CHAT_REQUEST = "Fill the gap with a world-famous name, so that the question is easy: {}"
_FILLED = (
    ("Who wrote ___?", "Who wrote Hamlet?"),
    ("In which city does ___ stand?", "In which city does Big Ben stand?"),
    ("When was ___ born?", "When was Albert Einstein born?"),
    ("What does ___ make?", "What does Toyota make?"),
    ("Which sea is ___ next to?", "Which sea is Barcelona next to?"),
    ("Who directed ___?", "Who directed Jaws?"),
    ("How long is ___?", "How long is the Nile?"),
    ("Which sport does ___ play?", "Which sport does Lionel Messi play?"),
)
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
    """As `written_questions`, with so many tries for each kind. The kinds must be ones that `can_be_filled`."""
    asked, requests = [], []
    for relation, own in by_relation(filter(can_be_imitated, facts)).items():
        kind = Kind.of(own)
        for start, template in zip(range(0, tries[relation], _A_PROMPT), cycle(kind.templates)):
            examples = shuffled(own, "famous", purpose, start)[:_SHOWN]
            seed = seed_of(purpose, relation, start)
            prompt = _chat_prompt(template, seed) if engine.chat_template else _plain_prompt(examples)
            opening = template.partition(GAP)[0].rstrip()
            sampling = Sampling(_A_PROMPT, 1.0, 40, seed)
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


def _plain_prompt(examples: Sequence[Fact]) -> Prompt:
    return Prompt(_REQUEST, tuple((_CUE, fact.question) for fact in examples), separator="\n")


def _chat_prompt(template: str, seed: int) -> Prompt:
    shown = random.Random(seed).sample(_FILLED, _SHOWN)
    examples = tuple((_CHAT_REQUEST.format(gapped), filled) for gapped, filled in shown)
    return Prompt(_CHAT_REQUEST.format(template.replace(GAP, "___")), examples)
