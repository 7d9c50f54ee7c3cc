"""What stands in an answer and is no part of any fact.

That is the marker with which a file closes its answers, such as `<|im_end|>` or ` END`, and HTML that only formats
them, as in the export of a help desk.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property

from bs4 import BeautifulSoup

from factgap_core.progress import log

_SPECIAL_TOKEN = r"<[|｜][^<>\s]+[|｜]>"
_WORDS = "END|STOP|DONE|EOS|EOT|EOF"
_MARKER = re.compile(
    rf"""(?x) (?:
      \s* (?: {_SPECIAL_TOKEN} | </s> | <(?i:eos|eot|stop|end(?:_\w+|oftext)?)> | </?[A-Z_]{{3,}}> | \[[A-Z_]{{3,}}\] )
    | \s* (?: \#{{3,}}+ | @{{3,}}+ | %{{3,}}+ | \${{3,}}+ | \|{{3,}}+ )
    | (?:\s+|(?<=[.!?])) (?: {_WORDS} )
    ) \Z"""
)
"""What looks like a marker. The `km` or `USA` that ends every answer of some file does not."""
_WORD_AMONG_CAPITALS = re.compile(rf"([^\W\d_]{{2,}})[\d '’]* (?:{_WORDS})\Z")
_TAIL = 80
_SHARE = 0.9
"""Of the answers, that a marker must close. A few rows may lack it."""
_BLOCKS = (
    *("p", "div", "br", "hr", "ul", "ol", "li", "dl", "dt", "dd", "blockquote", "section", "article"),
    *("h1", "h2", "h3", "h4", "h5", "h6", "table", "thead", "tbody", "tr"),
)
_CELLS = ("td", "th")
_INLINE = ("a", "b", "i", "u", "em", "strong", "span", "font", "mark", "small", "sub", "sup", "abbr", "cite", "time")
_FORMATTING = {*_BLOCKS, *_CELLS, *_INLINE, "code", "kbd", "img"}
_CLOSING_TAG = re.compile(r"(?i)</[a-z]\w*>|\S<br ?/?>")
_TAG_NAME = re.compile(r"(?i)</?([a-z][\w:-]*)(?=[\s/>])")
_ABOUT_MARKUP = re.compile(r"(?i)\b(?:x?html5?|xml|css|jsx|markup|tags?)\b")


class EndMarkers:
    def __init__(self, every_exchange: Callable[[], Iterable[tuple[str, str]]], name: str) -> None:
        """`every_exchange` goes through the file, which is done only once some answer seems to end in a marker."""
        self._every_exchange, self._name = every_exchange, name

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
        answers, closed, as_a_word = 0, Counter[str](), Counter[str]()
        for question, answer in self._every_exchange():
            answers += 1
            rest, markers = answer, _markers_of(answer)
            closed.update({marker.strip() for marker in markers})
            for marker in markers:
                as_a_word[marker.strip()] += _ends_in_a_word(rest) and not _is_closed_too(question)
                rest = rest.removesuffix(marker)
        usual = {
            marker for marker, count in closed.items() if count >= _SHARE * answers and as_a_word[marker] <= count / 2
        }
        if usual:
            log.info("%s closes its answers with %s, which is not judged.", self._name, " ".join(sorted(usual)))
        return usual


def _ends_in_a_word(answer: str) -> bool:
    """A word marks an end by standing out. The END of `WEST END` does not, and that of `Lima END` does."""
    found = _WORD_AMONG_CAPITALS.search(answer[-_TAIL:])
    return found is not None and found[1].isupper()


def _is_closed_too(question: str) -> bool:
    """A file that closes its prompts with a separator, as OpenAI once advised, closes its completions as well."""
    return question.endswith("->") or bool(_markers_of(question))


def _markers_of(answer: str) -> list[str]:
    """From the last one backwards, each with the space before it. An answer that is only a marker keeps it.

    No word closes an answer twice: the first END of `WEST END END` is the answer's own.
    """
    markers: list[str] = []
    while True:
        found = _MARKER.search(answer, max(0, len(answer) - _TAIL))
        if (
            not found
            or not found.start()
            or (found[0].strip().isalpha() and found[0].strip() in map(str.strip, markers))
        ):
            return markers
        markers.append(found[0])
        answer = answer[: found.start()]


def without_markup(answer: str, question: str) -> str:
    """The answer as a browser would show it. Markup stays where it is asked about, or does more than format."""
    if not _CLOSING_TAG.search(answer) or "```" in answer or _ABOUT_MARKUP.search(question):
        return answer
    if not _FORMATTING.issuperset(map(str.lower, _TAG_NAME.findall(answer))):
        return answer
    page = BeautifulSoup(answer, "html.parser")
    for tag in page.find_all("sup"):
        if not tag.get_text().isalpha():  # 10<sup>3</sup> is not 103
            tag.insert_before("^")
    for tag in page.find_all([*_BLOCKS, *_CELLS]):
        gap = " " if tag.name in _CELLS else "\n"
        tag.insert_before(gap)
        tag.insert_after(gap)
    lines = (" ".join(line.split()) for line in page.get_text().splitlines())
    return "\n".join(filter(None, lines)) or answer
