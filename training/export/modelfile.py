"""Ollama's Modelfile. Ollama runs no Jinja, and guesses a template, so one is written in Go's language.

Nothing here names a model: made-up conversations are rendered, and what stands between their turns is read off.
"""

import re

from factgap.training.export.prompt import ServedPrompt
from factgap_core.errors import FactgapError
from factgap_core.prompts import Prompt

_SYSTEM, _QUESTION, _REPLY = "Xsystem", "Xquestion", "Xreply"
_IS_LAST = "eq (len (slice $.Messages $i)) 1"


def modelfile(weights: str, prompt: ServedPrompt) -> str:
    """`weights` is a path from the Modelfile's folder."""
    stops = [prompt.tokenizer.decode([token]) for token in sorted(prompt.tokens.ends)]
    lines = [
        f"FROM {weights}",
        f'TEMPLATE """{_go_template(prompt)}"""',
        *(f'PARAMETER stop "{stop}"' for stop in stops if stop.strip() and stop.isprintable()),
        "# The model was tested with greedy replies. By default, Ollama samples and penalises repeated words.",
        "PARAMETER temperature 0",
        "PARAMETER repeat_penalty 1",
    ]
    return "\n".join(lines) + "\n"


def _go_template(prompt: ServedPrompt) -> str:
    def around(conversation: Prompt) -> list[str]:
        text = prompt.text(conversation.messages()).removeprefix(prompt.added_bos)  # which Ollama adds too
        pieces = re.split(f"{_QUESTION}|{_REPLY}", text)
        if len(pieces) != 2 + 2 * len(conversation.examples):
            raise FactgapError(
                "The chat template drops or repeats turns, so it cannot be written for Ollama.",
                "Use --to gguf, since llama.cpp runs the template itself.",
            )
        return pieces

    exchange = ((_QUESTION, _REPLY),)
    opening, ending = around(Prompt(_QUESTION))
    opening_with_system = around(Prompt(_QUESTION, system=_SYSTEM))[0]
    _, before_reply, before_question, _ = around(Prompt(_QUESTION, exchange))
    first, _, before_last_question, _ = around(Prompt(_QUESTION, exchange, system=_SYSTEM))
    # Mistral's templates put the system prompt before the last question, and not before the first.
    has_system = "$.System" if _SYSTEM in first else f"and $.System ({_IS_LAST})"
    parts = [
        "{{ $asked := false }}{{ range $i, $turn := .Messages }}",
        '{{ if eq $turn.Role "user" }}',
        "{{ if $asked }}" + _either(has_system, before_last_question, before_question),
        "{{ else }}" + _either(has_system, opening_with_system, opening),
        "{{ end }}{{ $asked = true }}{{ $turn.Content }}",
        "{{ if " + _IS_LAST + " }}" + _printing(ending) + "{{ end }}",
        '{{ else if eq $turn.Role "assistant" }}' + _printing(before_reply) + "{{ $turn.Content }}",
        "{{ end }}{{ end }}",
    ]
    return "\n{{-".join([parts[0], *(part.removeprefix("{{") for part in parts[1:])])


def _either(condition: str, text: str, otherwise: str) -> str:
    if text == otherwise:
        return _printing(text)
    return "{{ if " + condition + " }}" + _printing(text) + "{{ else }}" + _printing(otherwise) + "{{ end }}"


def _printing(text: str) -> str:
    """As quoted strings, so that neither Go nor the Modelfile's reader takes any of it for syntax, or drops it."""
    return "{{ $.System }}".join('{{ "' + "".join(map(_escaped, part)) + '" }}' for part in text.split(_SYSTEM))


def _escaped(character: str) -> str:
    named = {"\n": "\\n", "\\": "\\\\", '"': '\\"'}
    return named.get(character) or (character if character.isprintable() else f"\\U{ord(character):08x}")
