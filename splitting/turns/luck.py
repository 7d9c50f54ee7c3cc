"""Tells the turns of a user's file that a model answers from those that are Known only by luck.

The probe allows 170 tries, after examples, so a model that names countries at random passes it. Each turn is therefore
also asked once, as a user would ask it. A study keeps the paper's labels, and leaves this out.
"""

from collections.abc import Sequence

from factgap.splitting import no_evidence
from factgap.splitting.turns.long_answers import long_prompt
from factgap_core.engines.interface import Engine, Reply, Request
from factgap_core.facts import Fact, Finding
from factgap_core.grader import Grader, Verdict
from factgap_core.prompts import Limits, is_long, without_reasoning
from factgap_core.protocol import Prompting
from factgap_core.text.leaks import is_closed
from factgap_core.text.matching import is_copy, shows_knowledge
from factgap_core.text.sentences import CLOSED
from factgap_core.text.turns import opening_statements
from factgap_core.workspace import Split

SENTENCE_TOKENS = 40
"""Room for the sentence that a model puts around its answer."""
_LONG_TOKENS = 256


def is_lucky(finding: Finding) -> bool:
    """Whether a fact is Known, and yet not what the model answers. If it was not asked once, the probe's tries tell."""
    if finding.label != "known" or finding.corrected_from:
        return False
    if finding.lucky is not None:
        return finding.lucky
    is_vouched_for = finding.greedy_correct or finding.reworded
    return not is_vouched_for and finding.p_correct is not None and finding.p_correct < 0.5


def asked_once(
    engine: Engine, split: Split, facts: Sequence[Fact], findings: Sequence[Finding], grader: Grader
) -> list[Finding]:
    """The findings, with `lucky` set. An Unknown turn that the model answers after all is Known."""
    may_become_known = split.labelling is not None and split.labelling.other_words
    turns = list(zip(facts, findings, strict=True))
    asked = [fact for fact, finding in turns if _needs_a_request(fact, finding, split.prompting)]
    replies = engine.replies([_request(fact, split.prompting) for fact in asked])
    by_id = {fact.id: reply for fact, (reply,) in zip(asked, replies, strict=True)}
    heard = [(fact, found, by_id.get(fact.id)) for fact, found in turns]
    verdicts = _verdicts(heard, may_become_known, grader)
    return [_revised(*turn, verdicts, may_become_known) for turn in heard]


def _needs_a_request(fact: Fact, finding: Finding, prompting: Prompting) -> bool:
    """A base model answers a short question only after examples, and its first such reply is in the finding already.

    A long answer is Known if the model finds it likely. That does not show that the model would give it.
    """
    return finding.label == "known" if is_long(fact) else finding.label != "skipped" and prompting.chat_template


def _request(fact: Fact, prompting: Prompting) -> Request:
    stop = () if prompting.chat_template else (prompting.templates.cot_stop,)
    room = _LONG_TOKENS if is_long(fact) else prompting.decoding.answer_tokens + SENTENCE_TOKENS
    return Request(long_prompt(fact, prompting), Limits(room, stop))


def _verdicts(
    heard: Sequence[tuple[Fact, Finding, Reply | None]], may_become_known: bool, grader: Grader
) -> dict[tuple[str, str], Verdict]:
    """By the fact's id and the reply, for each reply that may change a finding."""
    cases: dict[tuple[str, str], Fact] = {}
    for fact, finding, reply in heard:
        if finding.reworded and finding.reply:  # the labeller has accepted these words for the answer
            fact = fact.model_copy(update={"answers": (*fact.answers, finding.reply)})
        if reply and (finding.label == "known" or may_become_known):
            cases[fact.id, _text(reply)] = fact
        if finding.label == "known" and finding.reply is not None and not is_long(fact):
            cases[fact.id, finding.reply] = fact
    verdicts: dict[tuple[str, str], Verdict] = {key: "right" for key in cases if shows_knowledge(key[1], cases[key])}
    rest = [key for key in cases if key not in verdicts]
    grades = grader.grade([said for _, said in rest], [cases[key] for key in rest])
    return verdicts | {key: grade.verdict for key, grade in zip(rest, grades, strict=True)}


def _revised(
    fact: Fact, finding: Finding, reply: Reply | None, verdicts: dict[tuple[str, str], Verdict], may_become_known: bool
) -> Finding:
    said = None if reply is None else _text(reply)
    verdict = verdicts.get((fact.id, said or ""))
    if reply and verdict != "right" and (verdict == "cannot_tell" or _is_no_evidence(reply)):
        finding = finding.model_copy(update={"replies_unread": (finding.replies_unread or 0) + 1})
        said = None
    if finding.label == "unknown":
        # One reply to a question that offers its answer is a guess too.
        if may_become_known and said and not (is_closed(fact) or is_copy(fact)) and verdict == "right":
            known = {"label": "known", "unknown_spans": None, "finer_label": None}
            return _with_verdict(finding.model_copy(update=known), said, is_right=True)
        return finding
    if said is None and not is_long(fact):
        said = finding.reply
    if finding.label == "skipped" or said is None or verdicts[fact.id, said] == "cannot_tell":
        return finding
    return _with_verdict(finding, said, verdicts[fact.id, said] == "right")


def _text(reply: Reply) -> str:
    return without_reasoning(reply.text).strip()


def _is_no_evidence(reply: Reply) -> bool:
    is_unfinished = reply.cut_off and not any(map(CLOSED.search, opening_statements(without_reasoning(reply.text))))
    return is_unfinished or no_evidence.fault_of_long(reply) is not None


def _with_verdict(finding: Finding, said: str, is_right: bool) -> Finding:
    if is_right:
        is_explained = said == finding.reply and f"“{said}”" in (finding.evidence or "")
        evidence = finding.evidence if is_explained else f"Asked once, the model answers “{said}”, which is right."
    elif finding.sets_run and finding.claims_supported is None:
        evidence = f"Asked once, the model answers “{said}”. It was right only in other tries, after examples."
    else:
        evidence = f"Asked once, the model answers “{said}”. The file's answer is only one that it might give."
    return finding.model_copy(update={"lucky": not is_right, "reply": said, "evidence": evidence})
