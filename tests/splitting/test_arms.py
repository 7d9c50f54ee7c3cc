from collections import Counter

import pytest

from factgap import FactgapError
from factgap.splitting.arms import Candidates
from factgap.splitting.demonstrations import choose_demonstrations, shown_facts
from factgap.splitting.longform import halved
from factgap.splitting.pool_labels import make_split
from factgap.splitting.settings import Scope
from factgap_core.data.source import divide
from factgap_core.facts import ABSTENTION, Fact, Finding, shuffled
from factgap_core.protocol import Arm, Demonstrations, Probe, Prompting, Sizes
from factgap_core.text.matching import is_copy
from factgap_core.workspace import Split, Workspace


def fact(relation, i):
    answer = (f"town{i}", "Common", f"rare{i}")[i % 3]
    return Fact(question=f"{relation} of town{i}?", answers=(answer,), relation=relation)


FACTS = shuffled(
    fact(relation, i) for relation, count in (("easy", 400), ("hard", 300), ("tiny", 4)) for i in range(count)
)


def finding(fact):
    """Guessable facts are more often Known, as with real models."""
    chance = {"easy": 6, "hard": 1, "tiny": 5}[fact.relation] + 3 * (not fact.answer.startswith("rare"))
    return Finding(id=fact.id, question=fact.question, label="known" if int(fact.id, 16) % 10 < chance else "unknown")


FINDINGS = {fact.id: finding(fact) for fact in FACTS}
LISTS = choose_demonstrations(FACTS, FINDINGS, Demonstrations(), per_relation=True, share=1 / 3)


def arm(size=None, **settings):
    return Candidates(FACTS, FINDINGS, shown_facts(LISTS), per_relation=True, size=size).arm(Arm(**settings))


def labels(facts):
    return Counter(FINDINGS[fact.id].label for fact in facts)


def relations(facts):
    return Counter(fact.relation for fact in facts)


def test_arms_are_balanced_in_each_relation_to_its_smaller_side():
    known, unknown, mixed = arm(), arm(unknown_share=1), arm(facts="random")
    left = [fact for fact in FACTS if fact not in shown_facts(LISTS)]
    sides = [relations(fact for fact in left if FINDINGS[fact.id].label == label) for label in ("known", "unknown")]
    assert relations(known) == relations(unknown) == relations(mixed) == sides[0] & sides[1]
    assert (set(labels(known)), set(labels(unknown)), set(labels(mixed))) == (
        {"known"},
        {"unknown"},
        {"known", "unknown"},
    )


def test_no_arm_holds_a_demonstration():
    for settings in ({}, {"unknown_share": 1}, {"facts": "random"}, {"facts": "matched"}, {"facts": "all"}):
        assert not set(arm(**settings)) & set(shown_facts(LISTS))


def test_a_share_of_unknown_facts_may_abstain():
    facts = arm(80, unknown_share=0.25, abstain=True)
    assert labels(facts) == {"known": 60, "unknown": 20}
    assert labels(fact for fact in facts if fact.answer == ABSTENTION) == {"unknown": 20}
    assert relations(facts) == relations(arm(80))


def test_dropping_the_unknown_facts_leaves_the_same_known_ones():
    whole, kept = arm(80, unknown_share=0.25), arm(80, unknown_share=0.25, drop_unknown=True)
    assert labels(kept) == {"known": 60}
    assert set(kept) < set(whole)


@pytest.mark.parametrize("settings", [{"abstain": True}, {"unknown_share": 1}, {"facts": "all"}])
def test_dropping_is_refused_where_it_means_nothing(settings):
    with pytest.raises(ValueError, match="drop_unknown"):
        Arm(drop_unknown=True, **settings)


def test_matched_arms_are_alike_in_answer_frequency_and_copy_rate():
    def profile(facts):
        return Counter(
            (fact.relation, fact.answer == "Common", is_copy(fact)) for fact in facts if fact.relation != "tiny"
        )

    assert profile(arm()) != profile(arm(unknown_share=1))
    assert profile(arm(facts="matched")) == profile(arm(facts="matched", unknown_share=1))


def test_a_fraction_is_of_each_relation():
    everything = relations(arm(facts="all"))
    assert relations(arm(facts="all", fraction=0.05)) == +Counter({name: n // 20 for name, n in everything.items()})


def test_too_few_known_facts_is_said_with_the_counts():
    unknown = {id_: row.model_copy(update={"label": "unknown"}) for id_, row in FINDINGS.items()}
    with pytest.raises(FactgapError, match=r"(?s)0 training facts are Known and 704 Unknown.*model that knows more"):
        Candidates(FACTS, unknown, [], True, None).arm(Arm())


def test_demonstrations_have_their_label_share_the_relation_and_differ_between_sets():
    assert {(one.source, one.set) for one in LISTS} == {(s, n) for s in ("known", "unknown") for n in (1, 2, 3)}
    for one in LISTS:
        assert labels(set(one.facts)) == {one.source: 4}
        assert one.relation in (None, "tiny") or set(relations(one.facts)) == {one.relation}
        assert one.relation is not None or len(relations(one.facts)) > 1
        assert not any(set(one.facts) & set(other.facts) for other in LISTS if other.set != one.set)


@pytest.mark.parametrize(("scope", "most"), [("balanced", 300), ("demonstrations", 200)])
def test_only_as_many_facts_are_probed_as_are_needed(tmp_path, scope, most):
    pools, workspace, sizes = divide(FACTS), Workspace.create(tmp_path), Sizes(arm=30)
    split = Split(
        reference_model="m", data="d", family="custom", prompting=Prompting(), probe=Probe(), precision="", sizes=sizes
    )

    def labeller(facts, description):
        return list(map(finding, facts))

    labeller.split = split
    make_split(workspace, pools, labeller, Demonstrations(), Scope(scope))
    findings, shown = workspace.findings(), shown_facts(workspace.demonstrations())
    assert {fact.id for fact in pools.test} <= findings.keys()
    assert len(findings) - len(pools.test) < most < len(pools.train)
    assert set(shown) <= set(pools.train)
    assert scope != "balanced" or len(Candidates(pools.train, findings, shown, True, 30).arm(Arm())) == 30


def test_biographies_are_halved_at_the_median():
    scores = [0.9, 0.0, None, 0.5, 0.0, 0.7, 0.1]
    rows = [
        Finding(id=str(i), question="", label="skipped" if score is None else "unknown", factscore=score)
        for i, score in enumerate(scores)
    ]
    assert [row.label[0] for row in halved(rows)] == list("kuskuku")
