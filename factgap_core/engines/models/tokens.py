"""Token ids for prompts and answers, the same in the probe, in training and in lm-eval.

`chat_template.py` says what text stands around a reply. Which of its tokens end one is decided here, with the help of
the model's `generation_config`.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

from transformers import PreTrainedTokenizerBase

from factgap_core.engines.models.chat_template import ChatTemplate
from factgap_core.engines.models.model_source import ModelSource
from factgap_core.engines.prefix_groups import common_length
from factgap_core.errors import FactgapError
from factgap_core.prompts import Prompt
from factgap_core.protocol import SWITCHED_OFF

Encode = Callable[[list[str]], list[list[int]]]

_OVERLAP_TOKENS = 2
_OVERLAP_CHARACTERS = 8
_FEWEST_TEXTS = 4


class _Ending(NamedTuple):
    """What a model writes after an answer's last word."""

    text: str
    """Ordinary text, such as a line break."""
    markers: tuple[int, ...]
    """The tokens that close the turn. Most templates have one."""


class Tokens:
    """A tokenizer, and the decision whether prompts go through its chat template."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, chat_template: bool, thoughts: str = SWITCHED_OFF) -> None:
        """The last two are as in `Prompting`."""
        name = tokenizer.name_or_path
        if chat_template and not tokenizer.chat_template:
            raise FactgapError(f"{name} has no chat template.", "Use it without one, or name its instruct twin.")
        if tokenizer.eos_token_id is None:
            raise FactgapError(f"{name} has no end-of-sequence token.", "Set `eos_token` in its tokenizer_config.json.")
        self.tokenizer = tokenizer
        self.chat_template = chat_template
        self.thoughts = thoughts
        self._template = ChatTemplate(tokenizer, thoughts) if chat_template else None

    def text(self, prompt: Prompt) -> str:
        return self._template.prompt(prompt.messages()) if self._template else prompt.text()

    @property
    def space_before_reply(self) -> str:
        """What joins a prompt's text to the first word of its reply."""
        return self._template.space_before_reply if self._template else " "

    @property
    def thought_marks(self) -> tuple[str, ...]:
        return self._template.thought_marks if self._template else ()

    @property
    def trainers_render_otherwise(self) -> bool:
        return self._template is not None and self._template.trainers_render_otherwise

    @property
    def closer(self) -> str:
        """What closes a reply's turn, up to the first token at which generation stops."""
        return self._ending.text + self.tokenizer.convert_ids_to_tokens(self._ending.markers[0])

    @cached_property
    def model_stops_at_closer(self) -> bool:
        """By its `generation_config`. A base model's seldom does, whatever its tokenizer has."""
        name = self.tokenizer.name_or_path
        return bool(name) and self.end in ModelSource.of(name).stop_tokens()

    def encode(self, text: str) -> list[int]:
        """lm-eval's rule: the tokenizer adds its special tokens, unless the text brings its own BOS."""
        bos = self.tokenizer.bos_token
        return self.tokenizer.encode(text, add_special_tokens=not (bos and text.startswith(bos)))

    def prompt(self, prompt: Prompt) -> list[int]:
        return self.encode(self.text(prompt))

    def prompts(self, prompts: Sequence[Prompt]) -> list[list[int]]:
        """The same as `prompt` for each, on all of the tokenizer's threads. Shared examples are tokenised once."""
        texts, bos = [self.text(prompt) for prompt in prompts], self.tokenizer.bos_token
        brings_bos = {bool(bos and text.startswith(bos)) for text in texts}
        if len(brings_bos) != 1:
            return [self.encode(text) for text in texts]
        alike: dict[object, list[int]] = {}
        for index, prompt in enumerate(prompts):
            alike.setdefault((prompt.system, prompt.examples), []).append(index)
        ids = encode_alike(texts, alike.values(), partial(self._encode_all, add_special_tokens=not brings_bos.pop()))
        return [ids[index] for index in range(len(prompts))]

    def _encode_all(self, texts: list[str], add_special_tokens: bool) -> list[list[int]]:
        return self.tokenizer(texts, add_special_tokens=add_special_tokens, return_attention_mask=False)["input_ids"]

    def answer(self, prompt: Prompt, answer: str) -> list[int]:
        """The ids that a model should learn to write after `prompt(prompt)`, with the token that ends its turn."""
        return [*self.continuation(prompt, answer + self._ending.text), *self._ending.markers]

    def continuation(self, prompt: Prompt, words: str) -> list[int]:
        """The ids of a reply that begins with these words, and does not end with them."""
        text = self.text(prompt)
        space = self.space_before_reply if self._template or not text[-1:].isspace() else ""
        head, whole = self.encode(text), self.encode(text + space + words)
        if whole[: len(head)] == head:  # in context, since some tokenizers put a space before a text's first word
            return whole[len(head) :]
        return self.tokenizer.encode(space + words, add_special_tokens=False)

    def decode(self, ids: Sequence[int]) -> str:
        """Without the tokens that end a reply, which not every tokenizer counts as special."""
        return self.tokenizer.decode([token for token in ids if token not in self._silent], skip_special_tokens=True)

    @property
    def end(self) -> int:
        """The last token of an answer: EOS, or what the chat template puts after a reply (Gemma's differs)."""
        return self._ending.markers[-1]

    @cached_property
    def ends(self) -> frozenset[int]:
        """Every token at which a reply is over."""
        return self._declared_ends.union(self._ending.markers[:1], [self.end])

    @cached_property
    def stop_strings(self) -> tuple[str, ...]:
        """The `ends` that a back end would leave in a reply's text, since the tokenizer does not call them special."""
        return tuple(self.tokenizer.decode([token]) for token in sorted(self._silent - self._special))

    @cached_property
    def _ending(self) -> _Ending:
        if self._template:
            after = self._template.after_reply
            last, going_on = (self.tokenizer.encode(text, add_special_tokens=False) for text in after)
            # GLM's templates close no turn: a reply ends with the token that opens the user's next.
            for text, ids in ((after.last, last), (after.before_next_turn, going_on)):
                first = next((place for place, token in enumerate(ids) if token in self._markers), None)
                if first is None:
                    continue
                # Some close every turn with several tokens, and their models stop only at a later one.
                in_every_turn = range(first, common_length(last, going_on))
                stop = next((place for place in in_every_turn if ids[place] in self._declared_ends), first)
                before, found, _ = text.partition(self.tokenizer.convert_ids_to_tokens(ids[first]))
                return _Ending(before if found else "", tuple(ids[first : stop + 1]))
        return _Ending("", (self.tokenizer.eos_token_id,))

    @cached_property
    def _declared_ends(self) -> frozenset[int]:
        """The tokenizer's, and those in the `generation_config` of the model that it was loaded from."""
        name = self.tokenizer.name_or_path
        listed = ModelSource.of(name).stop_tokens() if name else frozenset()
        return frozenset({self.tokenizer.eos_token_id, *(one for one in listed if 0 <= one < len(self.tokenizer))})

    @cached_property
    def _markers(self) -> frozenset[int]:
        """Tokens that are markup and not words, such as `<|im_end|>` or `</assistant>`."""
        added = self.tokenizer.added_tokens_decoder
        tags = (i for i, token in added.items() if re.fullmatch(r"<.+>|\[.+\]", token.content))
        return self._special.union(tags, [self.tokenizer.eos_token_id], self._declared_ends.intersection(added))

    @cached_property
    def _silent(self) -> frozenset[int]:
        """Tokens that add nothing to a reply's text."""
        return self._special | (self.ends & self._markers)

    @cached_property
    def _special(self) -> frozenset[int]:
        return frozenset(i for i, token in self.tokenizer.added_tokens_decoder.items() if token.special)

    @cached_property
    def pieces(self) -> dict[int, bytes] | None:
        """The bytes that each token adds to a decoded text, or None for a kind of tokenizer that is not known here.

        Decoding tokens singly would not do: they lose their leading space, and part of a character becomes U+FFFD.
        """
        decoder = str(getattr(getattr(self.tokenizer, "backend_tokenizer", None), "decoder", None))
        if "ByteLevel" in decoder:
            read = _byte_level_piece
        elif "ByteFallback" in decoder or "Metaspace" in decoder:
            read = _sentencepiece_piece
        else:
            return None
        return {i: b"" if i in self._silent else read(token) for token, i in self.tokenizer.get_vocab().items()}


# Byte-level vocabularies spell printable bytes as themselves, and the others as U+0100 onwards.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + i): byte for i, byte in enumerate(sorted(set(range(0x100)) - set(_PRINTABLE)))
}


def _byte_level_piece(token: str) -> bytes:
    return bytes(map(_BYTE_OF.__getitem__, token)) if set(token) <= _BYTE_OF.keys() else token.encode()


def _sentencepiece_piece(token: str) -> bytes:
    byte = re.fullmatch(r"<0x([0-9A-F]{2})>", token)
    return bytes.fromhex(byte[1]) if byte else token.replace("▁", " ").encode()


def encode_alike(texts: Sequence[str], groups: Iterable[list[int]], encode: Encode) -> dict[int, list[int]]:
    """What `encode` would give, by index. Each group has the indexes of texts that are likely to share a head.

    The head is tokenised once. A tokenizer may join characters across any cut, so each text is tokenised from a little
    before the end of the head, and its ids are joined to the head's only where the two overlap in some tokens. Any
    other text is tokenised whole.
    """
    ids: dict[int, list[int]] = {}
    rest = []
    for group in groups:
        joined = _joined([texts[index] for index in group], encode)
        ids.update((group[place], own) for place, own in joined.items())
        rest += [index for place, index in enumerate(group) if place not in joined]
    ids.update(zip(rest, encode([texts[index] for index in rest]) if rest else [], strict=True))
    return ids


def _joined(texts: list[str], encode: Encode) -> dict[int, list[int]]:
    """The ids of those texts whose tails can be joined to the head."""
    if len(texts) < _FEWEST_TEXTS:
        return {}
    head = texts[0][: common_length(min(texts), max(texts))]
    # At a line break, so as to cut no word, number or special token in two.
    cut = head.rfind("\n", 0, max(len(head) - _OVERLAP_CHARACTERS, 0))
    if cut <= 0:
        return {}
    whole, of_head, *tails = encode([texts[0], head[cut:], *(text[cut:] for text in texts)])
    # A tail's first tokens may be wrong, for want of what stands before them.
    right = common_length(whole[::-1], tails[0][::-1])
    wrong, before = len(tails[0]) - right, whole[: len(whole) - right]
    opening = tails[0][: wrong + _OVERLAP_TOKENS]
    if right < _OVERLAP_TOKENS or common_length(opening, of_head) < len(opening):
        return {}
    return {place: before + tail[wrong:] for place, tail in enumerate(tails) if tail[: len(opening)] == opening}
