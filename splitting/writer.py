"""The writer: a model that writes the demonstrations' analyses (appendix C) and rewords questions (appendix D).

What it writes is checked, and stored in the workspace, where users may edit it. A stored row is never written again
unless the writer changes. The worked examples below are model-written.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from factgap.splitting.demonstrations import shown_facts
from factgap.splitting.labelling import reference_engine
from factgap_core.data.rephrasing import rephrased_template
from factgap_core.engines.models.commits import weights_of
from factgap_core.engines.opening import open_engine
from factgap_core.engines.specs import spec_of_choice
from factgap_core.engines.store import Store
from factgap_core.facts import Fact
from factgap_core.progress import log
from factgap_core.prompts import Limits, Prompt, stand_in_analysis, without_reasoning
from factgap_core.protocol import LEVELS, Endpoint, Level, Templates
from factgap_core.storage import digest, write_jsonl
from factgap_core.text.matching import contains, exact_match
from factgap_core.text.sentences import sentence_starts
from factgap_core.workspace import Analysis, Rephrasing, Split, Workspace, Written

_ANALYSE = "In one or two short sentences, say what is known about the entity in the question, leading to the answer."
_ANALYSES = (
    (
        "Who composed The Magic Flute?",
        "Mozart",
        "The Magic Flute is an opera of 1791, one of the last works of Mozart.",
    ),
    ("Which river flows through Vienna?", "Danube", "Vienna is the capital of Austria, and it stands on the Danube."),
    (
        "What did Marie Curie discover?",
        "radium",
        "Marie Curie was a physicist and chemist whose research found radium.",
    ),
)
_REWORD = (
    "Reword the question without changing what it asks or any name in it. Make a {} change. Give only the question."
)
_REWORDINGS: dict[Level, tuple[str, str]] = {
    "minor": ("Who was it that composed The Magic Flute?", "What river flows through Vienna?"),
    "moderate": ("Which composer wrote The Magic Flute?", "On which river does Vienna lie?"),
    "radical": ("The score of The Magic Flute is whose work?", "A boat moored in Vienna floats on what waterway?"),
}


@dataclass(frozen=True)
class Writer:
    name: str
    write: Callable[[Sequence[Prompt], str], list[str]]
    """The reply to each prompt, under a progress bar with the given description."""
    weights: str = ""
    """A digest that tells it from other models of its name."""

    @classmethod
    def of(cls, writer: Endpoint | str | None, split: Split, store: Store | None = None) -> "Writer":
        """A server's model, a local one, or by default the split's reference model."""
        served = store if isinstance(writer, Endpoint) else None  # it keeps what shows a server's model to be the same
        engine = open_engine(spec_of_choice(writer, split.precision), served) if writer else reference_engine(split)
        # A server's is a chat model, which ends its reply itself. A local one may be a base model, which does not.
        until = Limits(160) if isinstance(writer, Endpoint) else Limits(64, ("\n",))

        def write(prompts: Sequence[Prompt], description: str) -> list[str]:
            return [without_reasoning(text).strip() for text in engine.texts(prompts, until, description)]

        if not writer:
            return cls(split.reference_model, write, digest(split.weights))
        return cls(engine.name, write, engine.identity if isinstance(writer, Endpoint) else digest(weights_of(writer)))

    def stamp(self, text: str) -> Written:
        return Written(text=digest(text), weights=self.weights)

    def keeps(self, row: Analysis | Rephrasing, text: str) -> bool:
        """A row of its name stands if it is by these weights, or if the user may have edited it."""
        written = row.written
        is_outdated = written is not None and written.weights != self.weights and written.text == digest(text)
        return row.writer == self.name and not is_outdated


def write_analyses(workspace: Workspace, writer: Writer) -> None:
    """Give each demonstration an analysis, if it has none from this writer."""
    facts, templates = shown_facts(workspace.demonstrations()), workspace.split().prompting.templates
    rows = {id_: row for id_, row in workspace.analyses().items() if writer.keeps(row, row.analysis)}
    if missing := [fact for fact in facts if fact.id not in rows]:
        examples = tuple((_analysis_query(question, answer), text) for question, answer, text in _ANALYSES)
        prompts = [
            _instructed(_ANALYSE, examples, _analysis_query(fact.question, fact.answer_text)) for fact in missing
        ]
        for fact, text in zip(missing, writer.write(prompts, "Writing analyses"), strict=True):
            checked = checked_analysis(text, fact, templates)
            analysis = checked or stand_in_analysis(fact)
            rows[fact.id] = Analysis(
                id=fact.id,
                question=fact.question,
                answer=fact.answer,
                analysis=analysis,
                writer=writer.name,
                stand_in=checked is None,
                written=writer.stamp(analysis),
            )
        _report("analyses", [rows[fact.id].stand_in for fact in missing], workspace.analyses_file)
    write_jsonl(workspace.analyses_file, rows.values())


def checked_analysis(text: str, fact: Fact, templates: Templates) -> str | None:
    """The text's whole sentences up to the one that reaches the answer, or None if it never does."""
    text = " ".join(text.removeprefix("Analysis:").split()).partition(templates.cot_answer)[0].strip()
    answers = [fact.answer_text] if fact.choices else fact.answers
    openings = [text[:end].rstrip() for end in [*sentence_starts(text), len(text)]]
    closed = [opening for opening in openings if opening.endswith((".", "!"))]
    reaching = next((opening for opening in closed if contains(opening, answers)), None)
    if fact.choices and closed:  # a long choice is seldom quoted word for word
        reaching = reaching or closed[-1]
    if reaching is None or exact_match(reaching, answers) or templates.cot_stop.strip() in reaching:
        return None
    return reaching


def write_rephrasings(workspace: Workspace, writer: Writer) -> None:
    """Reword each test question at each level. One that fails its check takes the shipped template's wording."""
    rows = {(row.id, row.level): row for row in workspace.rephrasings() if writer.keeps(row, row.question)}
    missing = [(fact, level) for level in LEVELS for fact in workspace.pool("test") if (fact.id, level) not in rows]
    if missing:
        prompts = [_rewording_prompt(fact, level) for fact, level in missing]
        for (fact, level), text in zip(missing, writer.write(prompts, "Rewording questions"), strict=True):
            checked = checked_rephrasing(text, fact)
            question = checked or rephrased_template(fact, level)
            rows[fact.id, level] = Rephrasing(
                id=fact.id,
                level=level,
                question=question,
                writer=writer.name,
                stand_in=checked is None,
                written=writer.stamp(question),
            )
        _report("rewordings", [rows[fact.id, level].stand_in for fact, level in missing], workspace.rephrasings_file)
    write_jsonl(workspace.rephrasings_file, rows.values())


def checked_rephrasing(text: str, fact: Fact) -> str | None:
    """The text, if it is a new wording that keeps the subject and does not give the answer away."""
    text = text.strip().strip('"')
    gives_away = contains(text, fact.answers) and not contains(fact.question, fact.answers)
    keeps_subject = contains(text, [fact.subject]) if fact.subject else bool(text)
    return text if keeps_subject and not (gives_away or "\n" in text or exact_match(text, fact.question)) else None


def _analysis_query(question: str, answer: str) -> str:
    return f"Question: {question}\nAnswer: {answer}\nAnalysis:"


def _rewording_prompt(fact: Fact, level: Level) -> Prompt:
    query = "Question: {}\nReworded:".format
    examples = tuple(
        (query(question), text) for (question, *_), text in zip(_ANALYSES, _REWORDINGS[level], strict=False)
    )
    return _instructed(_REWORD.format(level), examples, query(fact.question))


def _instructed(instruction: str, examples: tuple[tuple[str, str], ...], query: str) -> Prompt:
    """The instruction opens the first example, since some chat templates have no system turn."""
    (first, reply), *others = examples
    return Prompt(query, ((f"{instruction}\n\n{first}", reply), *others))


def _report(what: str, stand_ins: list[bool], file: object) -> None:
    if failed := sum(stand_ins):
        log.warning(
            "%d of %d %s failed their check, and a template stands in. Edit them in %s, or name a better writer.",
            *(failed, len(stand_ins), what, file),
        )
