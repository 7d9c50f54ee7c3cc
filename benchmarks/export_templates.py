"""Do Ollama and llama.cpp give an export the trained prompt, whichever real chat template it has?

One tiny random model is converted once, and then given each template that TRL ships. Each runtime reads up to four
conversations, of one question or three, with and without a system prompt. `ollama` and `llama-server` must be on PATH.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from factgap.training.export import conversion
from factgap.training.export.folder import write_model
from factgap.training.export.modelfile import modelfile
from factgap.training.export.prompt import ServedPrompt, Way
from factgap.training.export.runtimes import LlamaCpp, Ollama
from factgap_core.engines.models.loading import load_tokenizer
from factgap_core.errors import FactgapError
from tests.real_families import TEMPLATES
from tests.tiny import save_tiny


def outcome(runtime, prompt: ServedPrompt) -> str:
    same = [runtime.reads_as_trained(messages, prompt) for messages in prompt.trials]
    return "same" if all(same) else f"differs in {[place for place, one in enumerate(same) if not one]}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("templates", nargs="*", default=[name for name in TEMPLATES if "_training" not in name])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tokenizer = load_tokenizer(save_tiny(folder / "tiny", chat=True, max_position_embeddings=4096))
        prompt = ServedPrompt(tokenizer, None)
        write_model(str(folder / "tiny"), prompt, folder / "merged")
        conversion.convert(folder / "merged", folder / "tiny.gguf", ["ollama"], prompt, "tiny")
        with Ollama.started(folder) as ollama:
            for template in parser.parse_args().templates:
                tokenizer.chat_template, row = TEMPLATES[template], {"template": template}
                try:
                    prompt = ServedPrompt(tokenizer, Way(chat_template=True))
                    (folder / "Modelfile").write_text(modelfile("./tiny.gguf", prompt), encoding="utf-8")
                    ollama.create(folder / "Modelfile")
                    row["ollama"] = outcome(ollama, prompt)
                    conversion.mend(folder / "tiny.gguf", folder / "own.gguf", prompt, "tiny")
                    with LlamaCpp.serving(folder / "own.gguf", folder) as llama_cpp:
                        row["llama.cpp"] = outcome(llama_cpp, prompt)
                except FactgapError as error:
                    row["error"] = error.cause[-300:]
                print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
