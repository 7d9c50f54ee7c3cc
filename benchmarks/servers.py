"""Do real servers give the local engine's labels? `make server-check` sets them up and runs this.

One file is split with the local engine, and then through each server with `factgap split --server`. From the answer
tree's probabilities, each row has a chance of being labelled Known. A label with less than a 1% chance is a fault, and
so is a total of right samples that lies more than four standard deviations from what those probabilities expect.
Nine greedy replies in ten must be the same, which leaves room for rounding.
The file's last row is too long for the servers' context, and must be skipped.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

from peers import llama_cpp, real_servers

from factgap import load_facts
from factgap.splitting.no_evidence import TOO_LONG
from factgap_core.engines.models.loading import load_model, load_tokenizer
from factgap_core.engines.specs import has_vllm
from factgap_core.facts import Finding, shuffled
from factgap_core.protocol import Probe
from factgap_core.storage import read_jsonl, write_jsonl

SERVERS = ("llama.cpp", "ollama", "vllm", "vllm-in-process")
SAMPLES = Probe().samples


def write_rows(file: Path, count: int) -> None:
    facts = shuffled(load_facts("cities")[:2000], "servers")[:count]  # large cities, so that many are known
    rows = [{"question": fact.question, "answer": fact.answer} for fact in facts]
    write_jsonl(file, [*rows, {"system": "Be brief. " * 3000, "question": "Who wrote Emma?", "answer": "Jane Austen"}])


def split(file: Path, out: Path, *flags: str) -> tuple[dict, list[Finding]]:
    command = [Path(sys.executable).with_name("factgap"), "split", "--data", file, "--out", out, "--json", *flags]
    summary = json.loads(subprocess.check_output(command))
    return summary, read_jsonl(out / "labels.jsonl", Finding)


def chance_of_label(local: Finding, label: str) -> float:
    """An upper bound, since the tree leaves some probability unexplored."""
    if local.greedy_correct:
        return float(label == "known")
    tries = SAMPLES * local.sets_run
    if label == "known":
        return 1 - (1 - min(local.p_correct + local.p_unexplored, 1)) ** tries
    return (1 - local.p_correct) ** tries


def compared(local: list[Finding], found: list[Finding]) -> dict:
    pairs = [(ours, theirs) for ours, theirs in zip(local, found, strict=True) if theirs.label != "skipped"]
    tries = [(SAMPLES * ours.sets_run, ours.p_correct) for ours, _ in pairs]
    expected, deviation = sum(n * p for n, p in tries), math.sqrt(sum(n * p * (1 - p) for n, p in tries))
    drawn = sum(theirs.samples_correct for _, theirs in pairs)
    return {
        "labelled": len(pairs),
        "known": sum(theirs.label == "known" for _, theirs in pairs),
        "same_label": sum(ours.label == theirs.label for ours, theirs in pairs),
        "same_label_expected": round(sum(chance_of_label(ours, ours.label) for ours, _ in pairs), 1),
        "same_greedy_replies": sum(ours.reply == theirs.reply for ours, theirs in pairs),
        "beyond_noise": [theirs.question for ours, theirs in pairs if chance_of_label(ours, theirs.label) < 0.01],
        "right_samples": {"drawn": drawn, "expected": round(expected), "standard_deviation": round(deviation, 1)},
        "right_samples_agree": abs(drawn - expected) <= 4 * deviation,
    }


def default_system_prompt(tokenizer) -> str | None:
    """For a ChatML template, as SmolLM2's is."""
    if not tokenizer.chat_template:
        return None
    text = tokenizer.apply_chat_template([{"role": "user", "content": "?"}], tokenize=False)
    return text.partition("<|im_start|>system\n")[2].partition("<|im_end|>")[0] or None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rows", type=int, default=20)
    parser.add_argument(
        "--sets", type=int, default=1, help="the probe has 10 by default, which takes ten times as long"
    )
    parser.add_argument("--servers", nargs="+", choices=SERVERS, default=SERVERS if has_vllm() else SERVERS[:2])
    parser.add_argument("--out", type=Path, help="keeps the labels and the servers' logs")
    arguments = parser.parse_args()
    # --full runs every prompt set, so that the samples can be counted.
    probe = ("--full", "--set", f"probe.sets={arguments.sets}")
    locally = ("--model", arguments.model, "--set", "precision=float32", *probe)

    with nullcontext(arguments.out) if arguments.out else tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        file, gguf, tokenizer = folder / "rows.jsonl", folder / "model.gguf", load_tokenizer(arguments.model)
        write_rows(file, arguments.rows)
        llama_cpp.write_gguf(load_model(arguments.model, "float32"), gguf, tokenizer)
        _, local = split(file, folder / "local", *locally)
        starts = {
            "llama.cpp": lambda: real_servers.llama_cpp(gguf),
            "ollama": lambda: real_servers.ollama(gguf, default_system_prompt(tokenizer)),
            "vllm": lambda: real_servers.vllm(arguments.model, folder),
            "vllm-in-process": nullcontext,
        }
        failed = []
        for server in arguments.servers:
            with starts[server]() as url:
                served = ("--server", url, "--model", real_servers.NAME, *probe)
                start = time.perf_counter()
                summary, found = split(
                    file, folder / server, *(served if url else (*locally, "--set", "probe.method=vllm"))
                )
            result = compared(local[:-1], found[:-1]) | {"long_row": found[-1].reason}
            told = {key: summary[key] for key in ("departures", "warnings")}
            print(json.dumps({server: result | told | {"seconds": round(time.perf_counter() - start)}}), flush=True)
            agrees = result["right_samples_agree"] and not result["beyond_noise"]
            agrees = agrees and result["same_greedy_replies"] >= 0.9 * result["labelled"]
            if not (agrees and result["long_row"] == TOO_LONG and result["labelled"] >= 0.8 * arguments.rows):
                failed.append(server)
    if failed:
        sys.exit(f"These did not agree with the local engine: {', '.join(failed)}.")
    if not has_vllm():
        print("vLLM was left out, as it is not installed.", file=sys.stderr)


if __name__ == "__main__":
    main()
