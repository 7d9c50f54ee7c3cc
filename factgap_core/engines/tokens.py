"""Token ids for prompts and answers, the same in the probe, in training and in lm-eval."""

import re
from collections.abc import Sequence
from functools import cached_property

from transformers import PreTrainedTokenizerBase

from factgap_core.errors import FactgapError
from factgap_core.prompts import Prompt

_REPLY = "Xreply"


class Tokens:
    """A tokenizer, and the decision whether prompts go through its chat template."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, chat_template: bool) -> None:
        name = tokenizer.name_or_path
        if chat_template and not tokenizer.chat_template:
            raise FactgapError(f"{name} has no chat template.", "Use it without one, or name its instruct twin.")
        if tokenizer.eos_token_id is None:
            raise FactgapError(f"{name} has no end-of-sequence token.", "Set `eos_token` in its tokenizer_config.json.")
        self.tokenizer = tokenizer
        self.chat_template = chat_template

    def text(self, prompt: Prompt) -> str:
        if not self.chat_template:
            return prompt.text()
        return self.tokenizer.apply_chat_template(
            prompt.messages(), tokenize=False, add_generation_prompt=True, enable_thinking=False
        )

    def encode(self, text: str) -> list[int]:
        """lm-eval's rule: the tokenizer adds its special tokens, unless the text brings its own BOS."""
        bos = self.tokenizer.bos_token
        return self.tokenizer.encode(text, add_special_tokens=not (bos and text.startswith(bos)))

    def prompt(self, prompt: Prompt) -> list[int]:
        return self.encode(self.text(prompt))

    def prompts(self, prompts: Sequence[Prompt]) -> list[list[int]]:
        """The same as `prompt` for each, on all of the tokenizer's threads."""
        texts, bos = [self.text(prompt) for prompt in prompts], self.tokenizer.bos_token
        brings_bos = {bool(bos and text.startswith(bos)) for text in texts}
        if len(brings_bos) != 1:
            return [self.encode(text) for text in texts]
        return self.tokenizer(texts, add_special_tokens=not brings_bos.pop(), return_attention_mask=False)["input_ids"]

    def answer(self, prompt: Prompt, answer: str) -> list[int]:
        """The ids that a model should learn to write after `prompt(prompt)`, with the token that ends its turn."""
        text = self.text(prompt)
        if not self.chat_template and not text[-1:].isspace():
            answer = f" {answer}"
        head, whole = self.encode(text), self.encode(text + answer)
        if whole[: len(head)] == head:  # in context, since some tokenizers put a space before a text's first word
            return [*whole[len(head) :], self.end]
        return [*self.tokenizer.encode(answer, add_special_tokens=False), self.end]

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(list(ids), skip_special_tokens=True)

    @cached_property
    def end(self) -> int:
        """The token that ends an answer: EOS, or what the chat template puts after a reply (Gemma's differs)."""
        if self.chat_template:
            exchange = [{"role": "user", "content": "?"}, {"role": "assistant", "content": _REPLY}]
            after = self.tokenizer.apply_chat_template(exchange, tokenize=False).rpartition(_REPLY)[2]
            for token in self.tokenizer.encode(after, add_special_tokens=False):
                if token in self._special:
                    return token
        return self.tokenizer.eos_token_id

    @cached_property
    def ends(self) -> frozenset[int]:
        return frozenset({self.end, self.tokenizer.eos_token_id})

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
        return {i: b"" if i in self._special else read(token) for token, i in self.tokenizer.get_vocab().items()}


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
