"""The answer tree against plain sampling, on the paper's probe: `python benchmarks/probe.py --json`.

In each of ten rounds, every side in turn asks EntityQuestions facts of two relations under another prompt set, for a
greedy answer and 16 samples. The rounds give each ratio its 95% interval. The peers stop at the end of an answer, and
get the best of some settings.
  generate   transformers' own, batched. It shares nothing between prompts, so each round gives it a few other facts
  llama.cpp  compiled for this CPU by `make bench-setup`, with a shared prefix and parallel samples, on all the facts
  vllm       with its prefix caching, on all the facts, where there is a GPU and it is installed
"""

import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from measuring import Work, fastest, measured, options, show, speed_up
from peers import llama_cpp
from peers.transformers_generate import generate_plainly

from factgap.splitting.probe import Prober
from factgap.splitting.prompt_sets import PromptSets
from factgap_core.data import entity_questions
from factgap_core.engines.interface import Request, Sampling, Verbatim
from factgap_core.engines.local.engine import LocalEngine
from factgap_core.engines.opening import open_engine
from factgap_core.engines.specs import ModelSpec, has_vllm
from factgap_core.facts import by_relation
from factgap_core.prompts import limits
from factgap_core.protocol import DataOptions, Probe, Prompting
from factgap_core.text.matching import shows_knowledge

RELATIONS = ("P17", "P69")  # one that small models often know, and one that they seldom do
PROBE, PROMPTING = Probe(), Prompting()
ENDING = limits("fewshot", PROMPTING)
SAMPLING = Sampling(PROBE.samples, PROMPTING.decoding.temperature, PROMPTING.decoding.top_k, seed=0)

Groups = list[list[list[int]]]
"""For each relation, the ids of its prompts."""
Replies = list[list[str]]
"""For each prompt, the greedy reply and then the samples."""


@dataclass
class Peer:
    ask: Callable[[Groups], tuple[Replies, Work]]
    trial_seconds: dict[str, float]
    """Under each setting that was tried."""


def generate(reference: LocalEngine, trial: Groups) -> Peer:
    model, tokens = reference.copies[0], reference.tokens
    sizes = (256, 1024) if model.device.type == "cuda" else (16, 32)
    generate_plainly(model, tokens, trial[0][:1], ENDING)  # warm-up
    few = trial[0][: max(sizes) // PROBE.samples]
    rows, tried = fastest(sizes, lambda rows: generate_plainly(model, tokens, few, ENDING, SAMPLING, rows))

    def ask(groups: Groups) -> tuple[Replies, Work]:
        prompts = [prompt for group in groups for prompt in group]
        with measured(model) as work:
            greedy, samples = (generate_plainly(model, tokens, prompts, ENDING, how, rows) for how in (None, SAMPLING))
        return [[reply.text for reply in (*first, *rest)] for first, rest in zip(greedy, samples, strict=True)], work

    return Peer(ask, tried)


def native_llama_cpp(reference: LocalEngine, trial: Groups, file: Path) -> Peer:
    def run(groups: Groups, setting: tuple[int, int]) -> tuple[Replies, Work]:
        return llama_cpp.replies(file, reference.tokens, groups, PROMPTING.decoding, PROBE.samples, setting)

    llama_cpp.write_gguf(reference.copies[0], file)
    settings = [(at_once, flash) for at_once in (4, 15) for flash in (0, 1)]  # it has 256 sequences at most
    tried = {setting: run([trial[0][:15]], setting)[1].seconds for setting in settings}
    named = {f"{at_once} at once, flash {flash}": round(tried[at_once, flash], 2) for at_once, flash in tried}
    return Peer(lambda groups: run(groups, min(tried, key=tried.__getitem__)), named)


def vllm(reference: LocalEngine, trial: Groups) -> Peer:
    engine = open_engine(reference.spec.model_copy(update={"method": "vllm"}))

    def ask(groups: Groups) -> tuple[Replies, Work]:
        prompts = [Verbatim(ids=prompt) for group in groups for prompt in group]
        with measured() as work:
            found = engine.replies([Request(prompt, ENDING, how) for prompt in prompts for how in (None, SAMPLING)])
        pairs = zip(found[::2], found[1::2], strict=True)
        return [[reply.text for reply in (*greedy, *samples)] for greedy, samples in pairs], work

    ask([trial[0][:4]])  # loads it
    return Peer(ask, {})


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--facts", type=int, default=128)
    parser.add_argument("--generate-facts", type=int, default=4, help="in each round")
    arguments = parser.parse_args()
    train = entity_questions.pools(DataOptions()).train  # in a random order
    reference = LocalEngine(ModelSpec(model=arguments.model, precision=arguments.precision, chat_template=False))
    model, chosen = reference.copies[0], [by_relation(train)[name][: arguments.facts // 2] for name in RELATIONS]
    facts, few = [fact for group in chosen for fact in group], arguments.generate_facts // 2

    def prober(round_: int) -> Prober:
        probe = Probe(sets=1, seed=round_)
        return Prober(reference, PromptSets(train, probe, PROMPTING), probe, PROMPTING)

    def ids(sets: PromptSets, groups: list) -> Groups:
        return [reference.tokens.prompts([sets.prompt(fact, 0) for fact in group]) for group in groups]

    warming = prober(PROBE.sets)
    warming.findings(facts[:4])
    trial = ids(warming.prompt_sets, chosen)
    ours, ratios, counts = Work(), defaultdict(list), defaultdict(Counter)
    with tempfile.TemporaryDirectory() as folder:
        peers = {"generate": generate(reference, trial)}
        if llama_cpp.PROGRAM.exists():
            peers["llama.cpp"] = native_llama_cpp(reference, trial, Path(folder, "model.gguf"))
        else:
            print("llama.cpp is left out, as `make bench-setup` has not been run.", file=sys.stderr)
        if reference.on_gpu and has_vllm():
            peers["vllm"] = vllm(reference, trial)
        for round_ in range(PROBE.sets):
            probing, before = prober(round_), ours.seconds
            with measured(model, ours):
                findings = {row.id: row for row in probing.findings(facts)}
            for name, peer in peers.items():
                groups = [group[round_ * few :][:few] for group in chosen] if name == "generate" else chosen
                asked = [fact for group in groups for fact in group]
                replies, work = peer.ask(ids(probing.prompt_sets, groups))
                ratios[name].append(work.seconds / len(asked) / ((ours.seconds - before) / len(facts)))
                counts[name].update(prompts=len(asked), seconds=work.seconds, tokens=work.tokens)
                for fact, (greedy, *samples) in zip(asked, replies, strict=True):
                    counts[name].update(
                        greedy_right=shows_knowledge(greedy, fact),
                        our_greedy_right=findings[fact.id].greedy_correct,
                        samples_right=sum(shows_knowledge(sample, fact) for sample in samples),
                        samples_we_expect=findings[fact.id].p_correct * PROBE.samples,
                    )

    result = {"factgap": {"prompts": len(facts) * PROBE.sets, "seconds": round(ours.seconds, 1), "tokens": ours.tokens}}
    for name, peer in peers.items():
        result[name] = speed_up(ratios[name]) | {key: round(value, 1) for key, value in counts[name].items()}
        result[name]["trial_seconds"] = peer.trial_seconds
    show(arguments, result, ours, model.dtype, model.device)


if __name__ == "__main__":
    main()
