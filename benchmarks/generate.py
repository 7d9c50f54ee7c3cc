"""Greedy replies of up to 64 tokens to chat prompts, against other runtimes: `python benchmarks/generate.py --json`.

The prompts are Dolly's instructions that have no context and a long response, from FACTGAP_DATA. In each round, every
side in turn answers the same new prompts all at once. The rounds give each ratio its 95% interval.
  generate   transformers' own, in one batch
  llama.cpp  its server, with a slot for each prompt, if `make bench-setup` has compiled it
  vllm       where there is a GPU and it is installed
"""

import json
import os
import sys
import tempfile
import time
import urllib.request
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import psutil
import torch
from measuring import Work, measured, options, show, speed_up
from peers import llama_cpp, real_servers
from peers.transformers_generate import generate_plainly

from factgap_core.engines.interface import Engine, Request, Verbatim
from factgap_core.engines.local.engine import LocalEngine
from factgap_core.engines.opening import open_engine
from factgap_core.engines.specs import ModelSpec, has_vllm
from factgap_core.prompts import Limits, Prompt

LIMITS = Limits(64)
Side = Callable[[list[list[int]]], list[str]]


def instructions(data: Path) -> list[str]:
    rows = map(json.loads, filter(None, (data / "dolly/sample.jsonl").read_text(encoding="utf-8").split("\n")))
    asked = (row["instruction"] for row in rows if not row["context"] and len(row["response"]) > 200)
    return [text for text in dict.fromkeys(asked) if len(text) < 200]


def through(engine: Engine) -> Side:
    return lambda prompts: [one.text for (one,) in engine.replies([Request(Verbatim(ids=p), LIMITS) for p in prompts])]


def served(url: str) -> Side:
    def ask(prompts: list[list[int]]) -> list[str]:
        body = {"prompt": prompts, "n_predict": LIMITS.max_tokens, "temperature": 0, "samplers": ["top_k"], "top_k": 1}
        request = urllib.request.Request(f"{url.removesuffix('/v1')}/completion", json.dumps(body).encode())
        with urllib.request.urlopen(request) as response:
            return [one["content"] for one in sorted(json.load(response), key=lambda one: one["index"])]

    return ask


def clock(on_gpu: bool) -> float:
    """On one thread, the CPU seconds of this process and its server, to which other programs add nothing."""
    if on_gpu or torch.get_num_threads() > 1:
        return time.perf_counter()
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


def main() -> None:
    parser = options(__doc__, "HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--prompts", type=int, default=64, help="in each round")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--data", type=Path, default=os.environ.get("FACTGAP_DATA"), help="default: FACTGAP_DATA")
    arguments = parser.parse_args()
    texts, count = instructions(arguments.data) if arguments.data else [], arguments.prompts
    if len(texts) < count * arguments.rounds + 2:
        parser.error(f"--data has only {len(texts)} such prompts in dolly/")
    engine = LocalEngine(ModelSpec(model=arguments.model, precision=arguments.precision, chat_template=True))
    model, tokens = engine.copies[0], engine.tokens
    prompts = tokens.prompts(list(map(Prompt, texts)))
    sides: dict[str, Side] = {
        "factgap": through(engine),
        "generate": lambda some: [one.text for (one,) in generate_plainly(model, tokens, some, LIMITS, None, count)],
    }
    ours, seconds, same = Work(), defaultdict(list), Counter()
    with ExitStack() as stack:
        if (program := real_servers.COMPILED_LLAMA_SERVER).exists():
            file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "model.gguf")
            llama_cpp.write_gguf(model, file, tokens.tokenizer)
            room = count * (max(map(len, prompts)) + LIMITS.max_tokens)
            flags = ["--parallel", count, "--ctx-size", room, "--kv-unified", "--cache-ram", 0]
            sides["llama.cpp"] = served(stack.enter_context(real_servers.llama_cpp(file, *flags, program=program)))
        else:
            print("llama.cpp is left out, as `make bench-setup` has not compiled it.", file=sys.stderr)
        if engine.on_gpu and has_vllm():
            sides["vllm"] = through(open_engine(engine.spec.model_copy(update={"method": "vllm"})))
        for ask in sides.values():  # warm-up
            ask(prompts[-2:])
        for start in range(0, count * arguments.rounds, count):
            replies = {}
            for name, ask in sides.items():
                began = clock(engine.on_gpu)
                with measured(model, ours) if name == "factgap" else measured():
                    replies[name] = [text.strip() for text in ask(prompts[start : start + count])]
                seconds[name].append(clock(engine.on_gpu) - began)
                same[name] += sum(map(str.__eq__, replies[name], replies["factgap"]))
                print(name, round(seconds[name][-1], 1), file=sys.stderr)

    own = seconds.pop("factgap")
    result = {"factgap": {"prompts": same["factgap"], "seconds": round(sum(own), 1), "tokens": ours.tokens}}
    for name, theirs in seconds.items():
        result[name] = speed_up([peer / mine for peer, mine in zip(theirs, own, strict=True)])
        result[name] |= {"seconds": round(sum(theirs), 1), "same_replies": same[name]}
    show(arguments, result, ours, model.dtype, model.device)


if __name__ == "__main__":
    main()
