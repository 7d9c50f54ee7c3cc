import pytest

from factgap_core.errors import FactgapError
from factgap_core.protocol import Endpoint
from factscore_ext.splitters import ServerSplitter
from factscore_ext.verify import Claim, ServerJudge, Verdict, read_verdict
from tests.factscore_ext.scripted import by_words, chat
from tests.loopback import recording


def endpoint(url, model="judge"):
    return Endpoint(url=url, model=model, retries=0, concurrency=2, key_variable="FACTGAP_TEST_KEY")


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("True", True),
        ("**false**", False),
        ("Answer: TRUE.", True),
        ("False. It is true that she wrote, but not in 1900.", False),
        ("The page gives 1815.\nVerdict: False", False),
        ("Yes, it is.", True),
        ("", None),
        ("Not true", None),
        ("That is not true.", None),
        ("True or False?", None),
        ("True, false", None),
        ("True.\nWait.\nFalse", None),
        ("Truer words were never said", None),
        ("No idea", None),
    ],
)
def test_only_a_clear_verdict_is_read(reply, expected):
    assert read_verdict(reply) is expected


def test_each_distinct_claim_is_asked_once_ever_at_temperature_zero(cache):
    claims = [Claim(text, ("Ada wrote notes.",)) for text in ("Ada wrote.", "Ada sang.", "Ada wrote.")]
    with recording(chat(by_words)) as (url, requests):
        for _ in range(2):
            assert ServerJudge(endpoint(url), cache).judge(claims) == [Verdict(True), Verdict(False), Verdict(True)]
        assert [request.body["temperature"] for request in requests] == [0, 0]
        ServerJudge(endpoint(url, "another"), cache).judge(claims)
        assert len(requests) == 4


@pytest.mark.parametrize("failure", ["", None, "Perhaps", 500, 400])
def test_a_failed_verdict_is_an_error_and_is_asked_again(cache, failure):
    replies = [failure]
    with recording(chat(lambda _: replies[-1])) as (url, _):
        judge, claims = ServerJudge(endpoint(url), cache), [Claim("Ada wrote.", ("Ada wrote.",))]
        (first,) = judge.judge(claims)
        replies.append("True")
        (second,) = judge.judge(claims)
    assert first.supported is None and first.error
    assert second == Verdict(True)


def test_a_server_that_goes_down_stops_the_run_and_loses_nothing(cache):
    claims = [Claim(f"Ada wrote {n}.", ("Ada wrote 0.",)) for n in range(20)]
    up = {"Ada wrote 0.", "Ada wrote 1."}
    with recording(chat(lambda text: by_words(text) if any(f"Claim: {c}" in text for c in up) else 503)) as (url, seen):
        with pytest.raises(FactgapError, match="scripted failure"):
            ServerJudge(endpoint(url), cache).judge(claims)
        up.update(claim.text for claim in claims)
        seen.clear()
        verdicts = ServerJudge(endpoint(url), cache).judge(claims)
    assert len({str(request.body) for request in seen}) == 18  # a request of the stopped run may arrive late
    assert [verdict.supported for verdict in verdicts] == [True] + [False] * 19


def test_long_evidence_is_asked_in_pieces(cache):
    evidence = "".join(f"Rain fell {n} times. " for n in range(700)) + "Ada wrote notes."
    with recording(chat(by_words)) as (url, requests):
        assert ServerJudge(endpoint(url), cache).judge([Claim("Ada wrote notes.", (evidence,))]) == [Verdict(True)]
    assert len(requests) == 3


def test_nothing_is_asked_without_a_claim_or_evidence(cache):
    with recording(chat(lambda _: "True")) as (url, requests):
        no_claim, no_evidence = ServerJudge(endpoint(url), cache).judge([Claim(" ", ("Ada.",)), Claim("Ada.", ("",))])
    assert (no_claim.supported, no_evidence.supported, requests) == (None, False, [])


def test_a_server_splits_and_an_empty_reply_is_not_kept(cache):
    replies = ["", "- Ada wrote.\n- Ada {sang}."]
    with recording(chat(lambda _: replies.pop(0))) as (url, requests):
        splits = [ServerSplitter(endpoint(url), cache).split(["Ada wrote and {sang}."]) for _ in range(3)]
    assert splits == [[[]], [["Ada wrote.", "Ada {sang}."]], [["Ada wrote.", "Ada {sang}."]]]
    assert "Ada wrote and {sang}." in requests[0].body["messages"][-1]["content"]
