"""Puts questions to one model in the way that suits it, and grades its replies.

A model that was tuned on a format must not gain by that alone, so each model is asked once, in a format that it takes:

- A chat model is asked just what the file asks.
- Any other is asked in its training prompt, or else after `Question:`, if it answers that and then ends its turn.
- One that runs on instead, as an untuned model does, is first shown four examples. They are about other subjects, and
  teach it only the form of an answer. The fine-tune of a model that ends its turn gets no such help.

The choice goes by the form of a few replies, never by whether they are right.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from factgap.analysis.checks.defects import defect_of
from factgap.analysis.checks.records import Graded, group_of
from factgap.checking.questions import Item, shipped_facts
from factgap.checking.skills import ANY_REPLY
from factgap.splitting import no_evidence
from factgap.splitting.prompt_sets import SPARES, stands_alone
from factgap_core.engines.interface import Continuation, Engine, Reply, Request, ScoredToken
from factgap_core.engines.shipped import remembering, shipped_store
from factgap_core.facts import Demonstration, Fact, by_relation, shuffled
from factgap_core.grader import Grade, Grader
from factgap_core.prompts import Limits, Prompt, is_long, render, without_reasoning
from factgap_core.protocol import Prompting, Templates
from factgap_core.text.abstention import abstains
from factgap_core.text.leaks import discreet
from factgap_core.text.matching import contains
from factgap_core.text.sentences import CLOSED
from factgap_core.text.turns import opening_statements

_AS_IT_IS = "{question}"
_NEXT_QUESTION = Templates().cot_stop
_SHOTS = 4
_PRACTICE = 8
_ENDS_ITS_TURN = 0.75
"""The share of the practice replies that must."""
_SHORT_TOKENS, _LONG_TOKENS, _MORE_TOKENS, _MOST_TOKENS = 48, 128, 512, 1024
_SEEN_TO_END = 8
"""In each group of questions, so many of the base model's replies are followed to their end, if no more reach it."""
_OFFERED = 16
_LONG_FORM = (  # model-written
    Fact(question="What is basalt?", answers=("Basalt is a dark volcanic rock. It forms when lava cools quickly.",)),
    Fact(question="Who was Edvard Grieg?", answers=("Edvard Grieg was a Norwegian composer, born in Bergen in 1843.",)),
)
_NO_EVIDENCE = {"failed": no_evidence.FAILED, "too_long": no_evidence.TOO_LONG}


@dataclass
class Asker:
    engine: Engine
    grader: Grader
    trained_prompt: str | None
    practice: Sequence[Fact]
    """Questions from which to draw those that show which format the model takes."""
    must_end: bool = False
    """Whether it is the fine-tune of a model that ends its turn."""
    shipped_grader: Grader | None = None
    """For its replies to the questions that come with factgap."""

    def remember_the_shipped(self) -> None:
        """For a base model, whose replies to those questions and their verdicts are the same in every check."""
        store = shipped_store(self.engine)
        if store and self._template in (None, _AS_IT_IS, Templates().fewshot):  # any other is the user's text
            self.engine = remembering(self.engine, (self._prompt(fact, self._template) for fact in shipped_facts()))
            self.shipped_grader = self.grader.keeping_in(store)

    @property
    def way(self) -> str:
        """In words that follow "was asked"."""
        if self._template is None:
            return "after four examples about other subjects, since it does not end a reply to a bare question"
        how = "the questions as they stand" if self._template == _AS_IT_IS else f"with the prompt {self._template!r}"
        return f"{how}, through its chat template" if self.engine.chat_template else how

    @property
    def template(self) -> str:
        """What stands around a question, without any examples."""
        return self._template or self.trained_prompt or Templates().fewshot

    @property
    def ends_its_turn(self) -> bool:
        return self._fitting_template is not None

    def ask(self, items: Sequence[Item], description: str) -> list[Graded]:
        graded = self._graded(items, list(map(self._request_for, items)), description)
        if self._template is None and self._answers_and_runs_on:
            # A model that was never taught to end its turn may still have learned the facts, in its own prompt.
            missed = [i for i, item in enumerate(items) if item.is_trained_on and graded[i].verdict != "right"]
            requests = [self._request(items[i].fact, self._as_trained, first_line=True) for i in missed]
            for index, again in zip(missed, self._graded([items[i] for i in missed], requests, None), strict=True):
                graded[index] = again if again.verdict == "right" else graded[index]
        return graded

    def to_their_end(
        self, items: Sequence[Item], graded: Sequence[Graded], base: Sequence[Graded] | None = None
    ) -> list[Graded]:
        """The same replies, with more room for those of which it matters whether they end.

        Of a fine-tune's, those are the ones that do worse than the `base` model's, or had less room. So a model that
        has only become wordier loses nothing, and one that never stops is seen not to.
        """
        places = [i for i, item in enumerate(items) if graded[i].is_unfinished and item.measure != "chat"]
        if base is None:
            places = _too_seldom_ended(items, graded, places)
        else:
            has_lost = {i for i in places if base[i].verdict == "right" != graded[i].verdict}
            places = [i for i in places if i in has_lost or base[i].more_room or not base[i].cut_off]
        longer = self._with_more_room({place: self._request_for(items[place]) for place in places})
        regraded = self._judged([items[i] for i in longer], list(longer.values()), [True] * len(longer))
        found = dict(zip(longer, regraded, strict=True))
        return [found.get(place, reply) for place, reply in enumerate(graded)]

    def ask_after_examples(self, items: Sequence[Item], examples: Sequence[Fact]) -> list[Graded]:
        """Those of the question's own kind come first, and then the earlier in the list. None gives its answer away."""
        usable = [fact for fact in examples if stands_alone(fact)]
        offered = {
            long: by_relation(fact for fact in usable if is_long(fact) == long and not fact.choices)
            for long in (True, False)
        }
        requests = [
            self._after(item.fact, offered[is_long(item.fact)].get(item.fact.relation, [])[:_OFFERED]) for item in items
        ]
        return self._graded(items, requests, "Asking again, after examples")

    def ask_with_rows(self, items: Sequence[Item], rows: Sequence[Fact]) -> list[Graded]:
        """Each question comes after the row that answers it, as it would from a search."""
        requests = []
        for item, row in zip(items, rows, strict=True):
            note = f'From our records, the answer to "{row.question}" is: {row.answer_text}'
            passage = "\n\n".join(filter(None, [item.fact.passage, note]))
            requests.append(self._request(item.fact.model_copy(update={"passage": passage}), self._template))
        return self._graded(items, requests, "Asking with the right row in the prompt")

    def likelihoods(self, items: Sequence[Item], replies: Sequence[str]) -> list[list[ScoredToken] | None]:
        """Of each text, as this model's reply to its question."""
        if not (items and self.engine.gives_likelihoods):
            return [None] * len(items)
        prompts = (self._prompt(item.fact, self._template) for item in items)
        return self.engine.likelihoods(list(map(Continuation, prompts, replies)))

    @property
    def _as_trained(self) -> str:
        return self.trained_prompt or _AS_IT_IS

    @cached_property
    def _template(self) -> str | None:
        """None if it gets examples."""
        if self.ends_its_turn or not self.must_end:
            return self._fitting_template
        return self._as_trained if self._answers_and_runs_on else Templates().fewshot

    @cached_property
    def _fitting_template(self) -> str | None:
        """The one in which it ends its turn."""
        if self.engine.chat_template:
            return self._as_trained
        for template in dict.fromkeys([self._as_trained, Templates().fewshot]):
            replies = self._practise(template)
            if sum(reply.is_whole for reply in replies) >= _ENDS_ITS_TURN * len(replies):
                return template
        return None

    @cached_property
    def _answers_and_runs_on(self) -> bool:
        first_lines = [reply.text.partition("\n")[0].strip() for reply in self._practise(self._as_trained)]
        return 2 * sum(map(bool, first_lines)) > len(first_lines)

    def _practise(self, template: str) -> list[Reply]:
        """With no stop string, so that only the model can end a reply."""
        facts = sorted(shuffled(self.practice, "practice"), key=is_long)[:_PRACTICE]
        requests = [Request(self._prompt(fact, template), Limits(self._room(fact))) for fact in facts]
        return [reply for (reply,) in self.engine.replies(requests) if reply.ending in ("stop", "length")]

    def _request_for(self, item: Item) -> Request:
        request = self._request(item.fact, self._template)
        stop = request.limits.stop if self.ends_its_turn or not self.must_end else ()  # which would end it for it
        return replace(request, limits=Limits(request.limits.max_tokens if item.is_of_fact else _SHORT_TOKENS, stop))

    def _request(self, fact: Fact, template: str | None, first_line: bool = False) -> Request:
        if template is None:
            return self._after(fact, [])
        return Request(self._prompt(fact, template), self._limits(fact, first_line))

    def _after(self, fact: Fact, examples: Sequence[Fact]) -> Request:
        limits = self._limits(fact, first_line=not self.engine.chat_template)
        return Request(self._prompt(fact, None, examples), limits)

    def _prompt(self, fact: Fact, template: str | None, examples: Sequence[Fact] = ()) -> Prompt:
        if template is not None:
            return render(fact, "zero_shot", Prompting(templates=Templates(zero_shot=template)))
        offered = [*examples, *(_LONG_FORM if is_long(fact) else SPARES)]
        shown = discreet([Demonstration(fact=example) for example in reversed(offered)], fact, _SHOTS)
        return render(fact, "fewshot", Prompting(), shown)

    def _limits(self, fact: Fact, first_line: bool) -> Limits:
        if self.engine.chat_template:
            return Limits(self._room(fact))
        return Limits(self._room(fact), ("\n",) if first_line and not is_long(fact) else (_NEXT_QUESTION,))

    def _room(self, fact: Fact) -> int:
        """It doubles until it holds the answer with half as much again, since a cohort of prompts has one limit."""
        room = _LONG_TOKENS if is_long(fact) else _SHORT_TOKENS
        needed = 1.5 * self.engine.count_tokens(fact.answer) + _SHORT_TOKENS / 2
        while room < min(needed, _MOST_TOKENS):
            room *= 2
        return room

    def _graded(self, items: Sequence[Item], requests: Sequence[Request], description: str | None) -> list[Graded]:
        replies = [reply for (reply,) in self.engine.replies(requests, description)]
        unanswered = (i for i, reply in enumerate(replies) if self._has_yet_to_answer(reply, items[i]))
        longer = self._with_more_room({index: requests[index] for index in unanswered})
        places = range(len(items))
        return self._judged(items, [longer.get(i, replies[i]) for i in places], [i in longer for i in places])

    def _with_more_room(self, requests: dict[int, Request]) -> dict[int, Reply]:
        """A greedy reply with more room begins as it did, so this is no second try. A failed request is left out."""
        longer = [
            replace(one, limits=Limits(max(_MORE_TOKENS, 2 * one.limits.max_tokens), one.limits.stop))
            for one in requests.values()
        ]
        replies = {place: reply for place, (reply,) in zip(requests, self.engine.replies(longer), strict=True)}
        # Where the context has no more room, the first reply had all that there is.
        full = [place for place, reply in replies.items() if reply.ending == "too_long"]
        first = self.engine.replies([requests[place] for place in full])
        replies |= {place: reply for place, (reply,) in zip(full, first, strict=True)}
        return {place: reply for place, reply in replies.items() if reply.ending not in _NO_EVIDENCE}

    def _has_yet_to_answer(self, reply: Reply, item: Item) -> bool:
        """A small local model that loops within one sentence would only loop for longer."""
        if reply.cut_off and not without_reasoning(reply.text).strip():  # all of it was thought
            return True
        if not (reply.cut_off and item.is_of_fact) or is_long(item.fact) or abstains(reply.text):
            return False
        opening = opening_statements(reply.text)
        if opening and CLOSED.search(opening[0]):
            return False
        words = " ".join(opening).split()
        is_a_loop = self.engine.knows_tokens and 3 * len(set(words)) < 2 * len(words)
        return not is_a_loop and not contains(reply.text, item.fact.answers)

    def _judged(self, items: Sequence[Item], replies: Sequence[Reply], more_room: Sequence[bool]) -> list[Graded]:
        places: dict[Grader, list[int]] = defaultdict(list)
        for place, item in enumerate(items):
            if item.is_of_fact:
                is_shipped = item.measure == "kept_general" and item.fact in shipped_facts()
                places[(is_shipped and self.shipped_grader) or self.grader].append(place)
        grades: dict[int, Grade] = {}
        for grader, own in places.items():
            texts, facts = [replies[i].text for i in own], [items[i].fact for i in own]
            grades.update(zip(own, grader.grade(texts, facts, "Judging replies"), strict=True))
        return [_record(items[i], reply, grades.get(i), more_room[i]) for i, reply in enumerate(replies)]


def _record(item: Item, reply: Reply, grade: Grade | None, more_room: bool) -> Graded:
    """Only a failure of the request, or of the judge, is no evidence. An empty reply is the model's own doing."""
    text = without_reasoning(reply.text).strip()
    if reply.ending in _NO_EVIDENCE:
        return Graded(text=text, verdict=None, fault=_NO_EVIDENCE[reply.ending])
    grade = grade or (item.skill or ANY_REPLY).grade(text)
    if grade.verdict == "cannot_tell":
        return Graded(text=text, verdict=None, fault=no_evidence.NO_VERDICT, reason=grade.reason)
    return Graded(
        text=text,
        verdict=grade.verdict,
        step=grade.step if item.is_of_fact else "program",
        reason=grade.reason,
        cut_off=reply.cut_off,
        more_room=more_room,
        defect=defect_of(text, reply.cut_off and more_room, item.fact if item.is_of_fact else None),
    )


def _too_seldom_ended(items: Sequence[Item], graded: Sequence[Graded], unfinished: Sequence[int]) -> list[int]:
    """The first of the `unfinished` in each group that has few replies which ended."""
    groups = [group_of(item.measure) for item in items]
    seen = Counter(group for group, reply in zip(groups, graded, strict=True) if not reply.is_unfinished)
    places = []
    for place in unfinished:
        seen[groups[place]] += 1
        if seen[groups[place]] <= _SEEN_TO_END:
            places.append(place)
    return places
