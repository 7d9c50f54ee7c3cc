"""The one adapter from lm-eval's requests to an engine's, for both of factgap's back ends."""

from collections.abc import Sequence

from lm_eval.api.instance import Instance
from lm_eval.api.model import LM

from factgap_core.engines.interface import Engine, Request
from factgap_core.progress import progress_bar
from factgap_core.storage import digest


def answer(
    lm: LM, engine: Engine, instances: Sequence[Instance], requests: Sequence[Request], quiet: bool
) -> list[str]:
    """The reply to each instance, which is asked as the request in the same place. Equal requests are asked once.

    A request that gets no reply is an error, since the harness would score an empty text as a wrong answer.
    """
    askers: dict[str, list[int]] = {}
    for index, request in enumerate(requests):
        askers.setdefault(digest(request), []).append(index)
    groups = list(askers.values())
    texts = [""] * len(instances)
    with progress_bar("Generating", len(groups), "prompt", hidden=quiet) as bar:
        for place, (reply,) in engine.generate([requests[group[0]] for group in groups]):
            for index in groups[place]:
                texts[index] = reply.text_or_raise()
                lm.cache_hook.add_partial("generate_until", instances[index].args, texts[index])
            bar.update()
    return texts
