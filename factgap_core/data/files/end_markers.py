"""The marker with which a file closes its answers, such as `<|im_end|>` or ` END`. It is no part of any fact."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property

from factgap_core.progress import log

_SPECIAL_TOKEN = r"<[|｜][^<>\s]+[|｜]>"
_MARKER = re.compile(
    rf"""(?x) (?:
      \s* (?: {_SPECIAL_TOKEN} | </s> | <(?i:eos|eot|stop|end(?:_\w+|oftext)?)> | </?[A-Z_]{{3,}}> | \[[A-Z_]{{3,}}\] )
    | \s* (?: \#{{3,}}+ | @{{3,}}+ | %{{3,}}+ | \${{3,}}+ | \|{{3,}}+ )
    | (?:\s+|(?<=[.!?])) (?: END | STOP | DONE | EOS | EOT | EOF )
    ) \Z"""
)
"""What looks like a marker. The `km` or `USA` that ends every answer of some file does not."""
_TAIL = 80
_SHARE = 0.9
"""Of the answers, that a marker must close. The `END` of `WEST END` is a word, and a few rows may lack the marker."""


class EndMarkers:
    def __init__(self, every_answer: Callable[[], Iterable[str]], name: str) -> None:
        """`every_answer` goes through the file, which is done only once some answer seems to end in a marker."""
        self._every_answer, self._name = every_answer, name

    def split(self, answer: str) -> tuple[str, str]:
        """The answer without its markers, and those markers."""
        rest = answer
        for marker in _markers_of(answer):
            # Nobody writes about a token without a space or a quote before it.
            is_glued = re.fullmatch(_SPECIAL_TOKEN, marker) is not None
            if not is_glued and marker.strip() not in self._usual:
                break
            rest = rest.removesuffix(marker)
        return rest, answer[len(rest) :]

    @cached_property
    def _usual(self) -> set[str]:
        answers, closed = 0, Counter[str]()
        for answer in self._every_answer():
            answers += 1
            closed.update({marker.strip() for marker in _markers_of(answer)})
        usual = {marker for marker, count in closed.items() if count >= _SHARE * answers}
        if usual:
            log.info("%s closes its answers with %s, which is not judged.", self._name, " ".join(sorted(usual)))
        return usual


def _markers_of(answer: str) -> list[str]:
    """From the last one backwards, each with the space before it. An answer that is only a marker keeps it."""
    markers: list[str] = []
    while True:
        found = _MARKER.search(answer, max(0, len(answer) - _TAIL))
        if not found or not found.start():
            return markers
        markers.append(found[0])
        answer = answer[: found.start()]
