"""GGUF files, made by llama.cpp's or Ollama's own converter and quantiser. Only their metadata is mended here."""

import io
import json
import shutil
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr
from pathlib import Path
from typing import Literal

from gguf import GGUFReader, GGUFValueType, GGUFWriter
from gguf.scripts.gguf_new_metadata import MetadataDetails, copy_with_new_metadata

from factgap.training.export.prompt import ServedPrompt
from factgap.training.export.runtimes import Ollama, RuntimeFailed, run
from factgap_core.errors import FactgapError
from factgap_core.progress import log
from factgap_core.storage import write_text

Program = Literal["ollama", "llama.cpp"]
_SCRIPT = "convert_hf_to_gguf.py"
GET_THE_SCRIPT = (
    f"llama.cpp's {_SCRIPT} knows most models. Run `git clone --depth 1 https://github.com/ggml-org/llama.cpp`, "
    "and add that folder to PATH."
)
_PRE_TOKENIZERS = {("ByteLevel",): "gpt-2", ("Digits", "ByteLevel"): "smollm"}
"""llama.cpp's names for those that have no pattern, by which alone Ollama's converter knows one."""


def converters_for(runtime: Program) -> list[Program]:
    """Those that are installed, the runtime's own first. llama.cpp's comes with its source, and with few builds."""
    installed: dict[Program, str | None] = {"ollama": shutil.which("ollama"), "llama.cpp": shutil.which(_SCRIPT)}
    return sorted((name for name, path in installed.items() if path), key=lambda name: name != runtime)


def convert(folder: Path, file: Path, converters: Sequence[Program], prompt: ServedPrompt, name: str) -> None:
    """To 16 bits, with the first converter that knows the model. `folder` is used up, to leave room on the disk.

    `name` should be the base model's, since llama.cpp tells by it how to cut the text of some families into tokens.
    """
    raw, failures = folder.with_suffix(".gguf"), []
    for converter in converters:
        log.info("Converting it with the converter of %s.", converter)
        try:
            _convert_with(converter, folder, raw)
            break
        except RuntimeFailed as failure:
            failures.append(failure.cause)
    else:
        remedy = "Update your clone of llama.cpp." if "llama.cpp" in converters else GET_THE_SCRIPT
        raise FactgapError("\n".join(failures), remedy)
    shutil.rmtree(folder)
    mend(raw, file, prompt, name)
    raw.unlink()


def _convert_with(converter: Program, folder: Path, file: Path) -> None:
    if converter == "llama.cpp":
        run([sys.executable, str(shutil.which(_SCRIPT)), folder, "--outfile", file, "--outtype", "f16"])
        return
    write_text(folder / "Modelfile", "FROM .\n")
    with Ollama.started(folder.parent) as ollama:
        ollama.create(folder / "Modelfile")
        ollama.save_weights(file)


def quantise(weights: Path, file: Path, precision: str, program: Program, scratch: Path) -> None:
    if program == "llama.cpp":
        run(["llama-quantize", weights, file, precision])
        return
    write_text(scratch / "Modelfile", f'FROM "{weights}"\n')
    with Ollama.started(scratch) as ollama:
        ollama.create(scratch / "Modelfile", precision)
        ollama.save_weights(file)


def pre_tokenizer_unknown_to_ollama(prompt: ServedPrompt) -> str | None:
    """Its converter writes `default` for these, which cuts "it's" and " (" into other tokens than were trained."""
    backend = getattr(prompt.tokenizer, "backend_tokenizer", None)
    steps = (json.loads(backend.to_str())["pre_tokenizer"] if backend else None) or {}
    return _PRE_TOKENIZERS.get(tuple(step.get("type") for step in steps.get("pretokenizers", [steps])))


def mend(raw: Path, file: Path, prompt: ServedPrompt, name: str) -> None:
    """Copy the file with the served prompt, the token that ends a reply, and greedy replies as the default."""
    reader = GGUFReader(raw)
    values = {
        "general.name": (GGUFValueType.STRING, name),
        "general.sampling.temp": (GGUFValueType.FLOAT32, 0.0),
        "tokenizer.chat_template": (GGUFValueType.STRING, prompt.template_for_llama_cpp),
        "tokenizer.ggml.add_bos_token": (GGUFValueType.BOOL, bool(prompt.added_bos)),
        # Besides EOS, llama.cpp stops only at this one and at a few that it knows by name.
        "tokenizer.ggml.eot_token_id": (GGUFValueType.UINT32, prompt.tokens.end),
    }
    written = reader.get_field("tokenizer.ggml.pre")
    if written and written.contents() == "default" and (pre := pre_tokenizer_unknown_to_ollama(prompt)):
        values["tokenizer.ggml.pre"] = (GGUFValueType.STRING, pre)
    if reader.fields["tokenizer.ggml.model"].contents() == "llama":  # SentencePiece
        values["tokenizer.ggml.add_space_prefix"] = (GGUFValueType.BOOL, _adds_a_space_after_markers(prompt))
    writer = GGUFWriter(file, reader.fields["general.architecture"].contents(), endianess=reader.endianess)
    with redirect_stderr(io.StringIO()):  # it draws a bar that cannot be turned off
        copy_with_new_metadata(reader, writer, {key: MetadataDetails(*value) for key, value in values.items()}, [])


def _adds_a_space_after_markers(prompt: ServedPrompt) -> bool:
    """llama.cpp does by default, and most tokenizers do not. A chat's prompt opens with a marker, so this decides."""
    return prompt.tokenizer.tokenize(f"{prompt.tokenizer.eos_token}a")[1].startswith("▁")
