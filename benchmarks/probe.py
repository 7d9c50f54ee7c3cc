"""The answer tree against plain sampling, on the paper's probe: `python benchmarks/probe.py --json`.

Every side runs all ten prompt sets, a greedy answer and 16 samples each, on EntityQuestions facts of two relations.
The peers stop at the end of an answer, get the best of some settings, and are timed on a random part of the facts.
  generate        transformers' own, batched
  cached_sampler  llama.cpp with a shared prefix and parallel samples; it needs `make bench-setup`
"""

import sys
import tempfile
from pathlib import Path

from measuring import Work, fastest, measured, options, show
from peers import llama_cpp
from peers.transformers_generate import generate_plainly

from factgap.splitting.probe import Prober
from factgap.splitting.prompt_sets import PromptSets
from factgap_core.data import entity_questions
from factgap_core.engines.interface import Sampling
from factgap_core.engines.local import LocalEngine
from factgap_core.engines.prefix_groups import shared_length
from factgap_core.engines.specs import ModelSpec
from factgap_core.facts import Fact, by_relation
from factgap_core.matching import shows_knowledge
from factgap_core.prompts import limits
from factgap_core.protocol import DataOptions, Probe, Prompting

RELATIONS = ("P17", "P69")  # one that small models often know, and one that they seldom do
PROBE, PROMPTING = Probe(full=True), Prompting()

Replies = list[list[str]]
"""For each prompt, the greedy reply and then the samples."""


def by_generate(reference: LocalEngine, groups: list[list[list[int]]]) -> tuple[Replies, Work, dict]:
    model, tokens, ending = reference.copies[0], reference.tokens, limits("fewshot", PROMPTING)
    sampling = Sampling(PROBE.samples, PROMPTING.decoding.temperature, PROMPTING.decoding.top_k, seed=0)
    prompts = [prompt for group in groups for prompt in group]
    sizes = (256, 1024) if model.device.type == "cuda" else (16, 32)
    generate_plainly(model, tokens, prompts[:1], ending)  # warm-up
    trial = (prompts * 8)[: max(sizes) // PROBE.samples]
    rows, tried = fastest(sizes, lambda rows: generate_plainly(model, tokens, trial, ending, sampling, rows))
    with measured(model) as work:
        greedy, samples = (generate_plainly(model, tokens, prompts, ending, how, rows) for how in (None, sampling))
    replies = [[reply.text for reply in (*first, *rest)] for first, rest in zip(greedy, samples, strict=True)]
    return replies, work, {"rows": tried}


def by_llama_cpp(reference: LocalEngine, groups: list[list[list[int]]]) -> tuple[Replies, Work, dict]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.gguf")
        llama_cpp.write_gguf(reference.copies[0], file)

        def run(part: list[list[list[int]]], setting: tuple[int, int]) -> tuple[Replies, Work]:
            return llama_cpp.replies(file, reference.tokens, part, PROMPTING.decoding, PROBE.samples, setting)

        settings = [(at_once, flash) for at_once in (4, 15) for flash in (0, 1)]  # it has 256 sequences at most
        tried = {setting: round(run(groups[:1], setting)[1].seconds, 2) for setting in settings}
        replies, work = run(groups, min(tried, key=tried.__getitem__))
    return replies, work, {"questions_at_once, flash_attention": {str(key): tried[key] for key in tried}}


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--facts", type=int, default=256)
    parser.add_argument("--generate-facts", type=int, default=2)
    parser.add_argument("--sampler-facts", type=int, default=30, help="0 does without llama.cpp")
    arguments = parser.parse_args()
    if arguments.sampler_facts and not llama_cpp.PROGRAM.exists():
        print("llama.cpp is left out, as `make bench-setup` has not been run.", file=sys.stderr)
        arguments.sampler_facts = 0

    train = entity_questions.pools(DataOptions()).train  # in a random order
    reference = LocalEngine(ModelSpec(model=arguments.model, precision=arguments.precision, chat_template=False))
    prompt_sets, model = PromptSets(train, PROBE, PROMPTING), reference.copies[0]

    def chosen(count: int) -> list[list[Fact]]:
        return [by_relation(train)[relation][: count // 2] for relation in RELATIONS]

    facts = [fact for group in chosen(arguments.facts) for fact in group]
    Prober(reference, prompt_sets, Probe(sets=1), PROMPTING).findings(facts[:4])  # warm-up
    with measured(model) as ours:
        findings = {row.id: row for row in Prober(reference, prompt_sets, PROBE, PROMPTING).findings(facts)}
    with measured(model) as early:
        Prober(reference, prompt_sets, Probe(), PROMPTING).findings(facts)

    ratios, sides = {}, {"factgap": {"facts": len(facts), "seconds": round(ours.seconds, 1), "tokens": ours.tokens}}
    peers = {
        "generate": (by_generate, arguments.generate_facts),
        "cached_sampler": (by_llama_cpp, arguments.sampler_facts),
    }
    for name, (peer, count) in ((name, peer) for name, peer in peers.items() if peer[1]):
        asked = [(group, index) for group in chosen(count) for index in range(PROBE.sets)]
        groups = [reference.tokens.prompts([prompt_sets.prompt(fact, i) for fact in group]) for group, i in asked]
        replies, work, tried = peer(reference, groups)
        part = [findings[fact.id] for group in chosen(count) for fact in group]
        order = (fact for group, _ in asked for fact in group)
        right = [[shows_knowledge(reply, fact) for reply in own] for fact, own in zip(order, replies, strict=True)]
        # A peer that caches its prefixes would run them once for all the facts, and not once for each such part.
        once = sum(map(shared_length, groups)) / work.tokens if name == "cached_sampler" else 0
        ratios[name] = round(work.seconds * (once + (1 - once) * len(facts) / len(part)) / ours.seconds, 1)
        sides[name] = {
            "facts": len(part),
            "seconds": round(work.seconds, 1),
            "tokens": work.tokens,
            "trial_seconds": tried,
            "greedy_right": {"peer": sum(row[0] for row in right), "ours": sum(row.greedy_correct for row in part)},
            "samples_right": {
                "peer": sum(sum(row[1:]) for row in right),
                "we_expect": round(sum(row.p_correct for row in part) * PROBE.sets * PROBE.samples, 1),
            },
        }
    result = {"ratios": ratios, **sides, "further_gain_from_early_exit": round(ours.seconds / early.seconds, 2)}
    show(arguments, result, ours, model.dtype, model.device)


if __name__ == "__main__":
    main()
