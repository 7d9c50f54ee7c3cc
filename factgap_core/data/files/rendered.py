"""A conversation that a template has already made into one text, as in a `text` column."""

import re

_TOKEN = r"<[|｜][^<>\s]+[|｜]>|</?s>|<(?:bos|eos|end_of_turn)>"
_LEADING = re.compile(rf"(?:\s|{_TOKEN})*")
_TRAILING = re.compile(rf"(?:(?:{_TOKEN})\s*)+\Z")
_TEMPLATES = [
    re.compile(opening)
    for opening in (
        r"<\|im_start\|>(\w+)(?:<\|im_sep\|>)?",  # ChatML
        r"<\|start_(?:header_id|of_role)\|>(\w+)<\|end_(?:header_id|of_role)\|>",  # Llama 3, Granite
        r"<start_of_turn>(\w+)",  # Gemma
        r"<[|｜]((?i:system|user|assistant|prompter|observation))[|｜]>",  # Zephyr, Phi-3, DeepSeek
        r"(\[/?INST\]|<</?SYS>>|\[/?SYSTEM_PROMPT\])",  # Llama 2, Mistral
        r"### (Instruction|Input|Context|Response):",  # Alpaca
        r"### (System|Human|User|Assistant):",  # Guanaco
        r"(?<!\w)(SYSTEM|USER|ASSISTANT):",  # Vicuna
        r"(?m)^(System|Human|User|Assistant):",
        r"(?m)^(?:### )?(Question|Answer):",
    )
]
"""What opens a turn in each. The first that has a reply is the text's template, so a reply may quote a later one."""
_SPEAKERS = {
    **dict.fromkeys(("<<sys>>", "[system_prompt]"), "system"),
    **dict.fromkeys(("[inst]", "<</sys>>", "[/system_prompt]", "instruction", "input", "context", "question"), "user"),
    **dict.fromkeys(("[/inst]", "response", "answer", "model"), "assistant"),
}


def turns_in(text: str) -> list[tuple[str, slice]]:
    """Each turn's speaker, and where its words stand. Empty, if the text has no reply in a template that is known."""
    for template in _TEMPLATES:
        openings = list(template.finditer(text))
        speakers = [_SPEAKERS.get(opening[1].lower(), opening[1].lower()) for opening in openings]
        if "assistant" in speakers:
            starts = [0, *(opening.end() for opening in openings)]
            ends = [*(opening.start() for opening in openings), len(text)]
            spans = [_without_tokens(text, start, end) for start, end in zip(starts, ends, strict=True)]
            return list(zip(["system", *speakers], spans, strict=True))  # what precedes the first turn instructs
    return []


def _without_tokens(text: str, start: int, end: int) -> slice:
    start = _LEADING.match(text, start, end).end()  # type: ignore[union-attr]
    trailing = _TRAILING.search(text, max(start, end - 200), end)
    return slice(start, trailing.start() if trailing else end)
