"""Why a model's replies may say nothing about what it knows. A fact with such replies is skipped, never Unknown."""

from collections import Counter
from collections.abc import Sequence

from factgap_core.engines.interface import Engine, Reply

TOO_LONG = "too long for the model's context"
FAILED = "the server gave no reply"
EMPTY = "the model's replies were empty"
CUT_OFF = "the model's replies were cut off"
NO_VERDICT = "the judge gave no verdict"
REASONS = (TOO_LONG, FAILED, EMPTY, CUT_OFF, NO_VERDICT)
"""Another run, or a mended server, may do better, so a finding with one of these reasons is not stored."""


def fault_of_short(reply: Reply, engine: Engine) -> str | None:
    """Where the tokens are known, the limit has room for the right answer, and no hidden thought uses it up.

    A reply that is empty or runs on is then simply not the right one, as in the paper, and as the answer tree has it.
    """
    if engine.knows_tokens and reply.ending != "too_long":
        return None
    return fault_of_long(reply) or (CUT_OFF if reply.cut_off else None)


def fault_of_long(reply: Reply) -> str | None:
    """A long reply that reaches its limit can still be read for what it does say."""
    if reply.ending == "too_long":
        return TOO_LONG
    if reply.ending == "failed":
        return FAILED
    return None if reply.text.strip() else EMPTY


def prevailing(faults: Sequence[str | None]) -> str | None:
    """The commonest fault, if more than half of the replies have one."""
    counts = Counter(fault for fault in faults if fault)
    return counts.most_common(1)[0][0] if 2 * counts.total() > len(faults) else None
