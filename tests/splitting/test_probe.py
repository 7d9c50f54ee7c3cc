import pytest
from scipy import stats

from factgap.splitting.probe import Prober, finer_label, rotations
from factgap.splitting.prompt_sets import PromptSets
from factgap.splitting.stored_findings import StoredFindings
from factgap_core.engines.interface import Outcome
from factgap_core.engines.models.loading import load_model
from factgap_core.engines.opening import open_engine
from factgap_core.engines.specs import spec_of_probe
from factgap_core.engines.store import Store
from factgap_core.facts import Fact
from factgap_core.protocol import Decoding, Endpoint, Probe, Prompting
from tests.loopback import completion, serving
from tests.tiny import ARCHITECTURES, save_tiny
from tests.towns import town_facts

FACTS = town_facts()[::5]


def prober(model, examples=FACTS, chat=False, decoding=None, **settings):
    probe = Probe(**{"sets": 2, "shots": 1, "samples": 8} | settings)
    prompting = Prompting(chat_template=chat, decoding=decoding or Decoding())
    reference = open_engine(spec_of_probe(model, "float32", chat, probe))
    return Prober(reference, PromptSets(examples, probe, prompting), probe, prompting)


def test_the_tree_agrees_with_plain_sampling(town_model):
    tree, plain = (prober(town_model, method=method, full=True).findings(FACTS) for method in ("tree", "plain"))
    assert [one.greedy_correct for one in tree] == [one.greedy_correct for one in plain]
    expected, drawn = sum(one.p_correct for one in tree) / len(tree), sum(one.samples_correct for one in plain)
    assert 0.1 < expected < 0.6
    assert stats.binomtest(drawn, 16 * len(tree), expected).pvalue > 0.01
    assert {one.label for one, fact in zip(tree, FACTS, strict=True) if fact.answer == "Kenya"} == {"unknown"}


def test_leaving_at_the_first_success_changes_no_label(town_model):
    quick, full = (prober(town_model, full=full).findings(FACTS) for full in (False, True))
    assert [one.label for one in quick] == [one.label for one in full]
    assert {(one.label, one.sets_run) for one in quick} >= {("known", 1), ("unknown", 2)}
    assert all(one.sets_run == 2 and one.finer_label for one in full)


@pytest.mark.parametrize("method", ["tree", "plain"])
def test_a_finding_depends_on_neither_its_neighbours_nor_the_number_of_devices(town_model, method):
    hot = Decoding(temperature=2.0)  # so that the number of right samples varies
    alone, shared = (prober(town_model, decoding=hot, method=method) for _ in range(2))
    shared.engine.copies = [load_model(town_model), load_model(town_model)]
    expected = {one.id: one.samples_correct for one in alone.findings(FACTS)}
    assert len(set(expected.values())) > 2
    parts = shared.findings(FACTS[:13][::-1]) + shared.findings(FACTS[13:])
    assert {one.id: one.samples_correct for one in parts} == expected


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_each_architecture_is_known_to_know_its_own_greedy_answers(tmp_path, architecture):
    from factgap_core.prompts import limits

    probe = prober(
        save_tiny(tmp_path, architecture, chat=True, tie_word_embeddings=False), chat=True, sets=1, samples=1
    )
    prompts = [probe.prompt_sets.prompt(fact, 0) for fact in FACTS[:4]]
    replies = probe.engine.texts(prompts, limits("fewshot", probe.prompting))
    own = [
        f.model_copy(update={"answers": (reply,)}) for f, reply in zip(FACTS, replies, strict=False) if reply.strip()
    ]
    findings = probe.findings([*own, FACTS[5]])
    assert own
    assert [finding.greedy_correct for finding in findings] == [1] * len(own) + [0]


def test_examples_share_the_relation_and_are_never_the_question():
    facts = [
        Fact(question=f"{r} {i}?", answers=("x",), relation=r) for r, n in (("many", 60), ("few", 3)) for i in range(n)
    ]
    sets = PromptSets(facts, Probe(), Prompting())
    for fact in facts:
        for index in range(10):
            shown = [query.split("\n")[0].removeprefix("Question: ") for query, _ in sets.prompt(fact, index).examples]
            assert len(set(shown)) == 4
            assert fact.question not in shown
            assert sum(question.startswith(fact.relation) for question in shown) == (
                4 if fact.relation == "many" else 2
            )
    assert len({sets.prompt(facts[0], index) for index in range(10)}) == 10


def test_a_model_that_always_says_a_passes_the_plain_probe_but_not_the_rotating_one():
    fact = Fact(question="Which?", choices=("w", "x", "y", "z"), answers=("A:w",))
    assert [(one.answer, one.choices["ABCD".index(one.answer[0])]) for one in rotations(fact)] == [
        (f"{letter}:w", "w") for letter in "ADCB"
    ]
    with serving(lambda path, request: completion(path, *[" A: w"] * request.get("n", 1))) as url:
        server = Endpoint(url=url, model="m")
        labels = [prober("m", server=server, rotate=rotate).findings([fact])[0].label for rotate in (False, True)]
    assert labels == ["known", "unknown"]


def test_finer_labels():
    greedy, sampled, wrong = Outcome(greedy_correct=True), Outcome(samples_correct=1), Outcome()
    cases = ([greedy, greedy], [greedy, wrong], [wrong, sampled], [wrong, wrong])
    assert list(map(finer_label, cases)) == ["highly_known", "maybe_known", "weakly_known", "unknown"]


def test_a_stopped_probe_goes_on_where_it_was(town_model, tmp_path):
    probe, asked = prober(town_model), []

    def examine(facts, advance):
        asked.append(len(facts))
        if len(asked) == 3:
            raise KeyboardInterrupt
        return probe.findings(facts, advance)

    with pytest.raises(KeyboardInterrupt):
        StoredFindings(Store(tmp_path), [], probe.engine, examine, 2, chunk=15).findings(FACTS, "")
    resumed = StoredFindings(Store(tmp_path), [], probe.engine, examine, 2, chunk=15).findings(FACTS, "")
    assert asked == [15, 15, 10, 10]
    assert [(one.id, one.label) for one in resumed] == [(one.id, one.label) for one in probe.findings(FACTS)]
