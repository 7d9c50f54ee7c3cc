"""GGUF files, made by llama.cpp's or Ollama's own converter and quantiser. Only their metadata is mended here."""

import io
import json
import shutil
import sys
from contextlib import redirect_stderr
from pathlib import Path
from typing import Literal

from gguf import GGUFReader, GGUFValueType, GGUFWriter
from gguf.scripts.gguf_new_metadata import MetadataDetails, copy_with_new_metadata

from factgap.training.export.prompt import ServedPrompt
from factgap.training.export.runtimes import Ollama, run
from factgap_core.errors import FactgapError
from factgap_core.storage import write_text

Program = Literal["ollama", "llama.cpp"]
_SCRIPT = "convert_hf_to_gguf.py"
_PRE_TOKENIZERS = {("ByteLevel",): "gpt-2", ("Digits", "ByteLevel"): "smollm"}
"""llama.cpp's names for those that have no pattern, by which alone Ollama's converter knows one."""


def converter_for_llama_cpp(quantises: bool) -> Program:
    """Its own converter comes with its source, and not with most of its builds."""
    if quantises and not shutil.which("llama-quantize"):
        raise FactgapError("--quantize needs llama-quantize, which is not on PATH.", "Install llama.cpp.")
    if shutil.which(_SCRIPT):
        return "llama.cpp"
    if shutil.which("ollama"):
        return "ollama"
    raise FactgapError(
        f"--to gguf needs a converter, and neither {_SCRIPT} nor ollama is on PATH.",
        "Add a clone of llama.cpp to PATH, or install Ollama.",
    )


def convert(folder: Path, file: Path, converter: Program, prompt: ServedPrompt, name: str) -> None:
    """To 16 bits. `folder` is used up, to leave room on the disk.

    `name` should be the base model's, since llama.cpp tells by it how to cut the text of some families into tokens.
    """
    raw = folder.with_suffix(".gguf")
    if converter == "llama.cpp":
        run([sys.executable, str(shutil.which(_SCRIPT)), folder, "--outfile", raw, "--outtype", "f16"])
    else:
        write_text(folder / "Modelfile", "FROM .\n")
        with Ollama.started(folder.parent) as ollama:
            ollama.create(folder / "Modelfile")
            ollama.save_weights(raw)
    shutil.rmtree(folder)
    mend(raw, file, prompt, name)
    raw.unlink()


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
    writer = GGUFWriter(file, reader.fields["general.architecture"].contents(), endianess=reader.endianess)
    with redirect_stderr(io.StringIO()):  # it draws a bar that cannot be turned off
        copy_with_new_metadata(reader, writer, {key: MetadataDetails(*value) for key, value in values.items()}, [])
