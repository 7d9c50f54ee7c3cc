import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from factgap_core.text.sentences import sentences_in, sentences_of
from factscore_ext.passages import cut, gathered
from factscore_ext.sentences import sentences

NAME = "Ada Byron"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Ada Byron wrote. She died in 1852.", ["Ada Byron wrote.", "Ada Byron died in 1852."]),
        ("Her father was a poet.", ["Ada Byron's father was a poet."]),
        ("In 1835, she married her tutor.", ["In 1835, Ada Byron married her tutor."]),
        ("Babbage taught her in London.", ["Babbage taught Ada Byron in London."]),
        ("Byron left her notes.", ["Byron left her notes."]),
        ("In her youth, Byron flew.", ["In her youth, Byron flew."]),
        ('The film "She Counts" is about Byron.', ['The film "She Counts" is about Byron.']),
        ("She wed. He ruled. She died.", ["Ada Byron wed.", "He ruled.", "Ada Byron died."]),
        ("She wrote a book. It sold well.", ["Ada Byron wrote a book.", "It sold well."]),
    ],
)
def test_pronouns_for_the_topic_become_its_name(text, expected):
    assert sentences(text, NAME) == expected


def test_a_word_of_the_name_can_be_a_claim():
    assert sentences("Mary Baker. She was a baker.", "Mary Baker") == ["Mary Baker was a baker."]


def test_a_thing_is_called_it():
    assert sentences("It is a city. Its river floods.", "Elmford") == ["Elmford is a city.", "Elmford's river floods."]


@pytest.mark.parametrize(
    "sentence",
    [
        "Byron met J. R. R. Tolkien in St. Louis.",
        "Byron knew Dr. Joseph P. Addabbo of the U.S. Senate.",
        "Byron saw M*A*S*H twice.",
        "Byron paid $3.50 for No. 7.",
        "Byron drew ∯ and ȸ and ♨ in Łódź.",
    ],
)
def test_a_sentence_comes_through_whole(sentence):
    assert sentences(f"{sentence} Byron left.", NAME) == [sentence, "Byron left."]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Ada Byron was an English writer and a", ["Ada Byron was an English writer"]),
        ("Ada Byron was a writer. She was born in", ["Ada Byron was a writer."]),
        ("Ada Byron was a writer. She", ["Ada Byron was a writer."]),
        ("Ada Byron was a writer", ["Ada Byron was a writer"]),
        (" Bio: Ada Byron was a writer.", ["Ada Byron was a writer."]),
        ("Sure! Here is a bio:\n# Ada Byron\n- She was a **writer**.[1]", ["Ada Byron was a writer."]),
        ("Ada Byron was born in\nLondon and\nwrote notes.", ["Ada Byron was born in London and wrote notes."]),
    ],
)
def test_loose_ends_and_markup_are_no_claims(text, expected):
    assert sentences(text, NAME) == expected


@pytest.mark.parametrize(
    "text",
    [
        "",
        " \n...",
        "Ada Byron is",
        "I’m sorry, but that name is new to me. Many people share it.",
        "Unfortunately, I don't have details on her.",
        "As an AI language model, I cannot say.",
        "There is no reliable information on Ada Byron.",
    ],
)
def test_an_abstention_has_no_sentences(text):
    assert sentences(text, NAME) == []


def test_an_apology_that_is_quoted_is_no_abstention():
    assert sentences('Byron sang "I\'m Sorry" in 1960.', NAME) == ['Byron sang "I\'m Sorry" in 1960.']


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.text("ab A.!\n", max_size=80), st.integers(1, 6))
def test_passages_keep_every_word_and_their_limit(text, limit):
    passages = cut(text, limit)
    assert " ".join(passages).split() == text.split()
    assert all(0 < len(passage.split()) <= limit for passage in passages)


def test_passages_end_with_sentences():
    assert cut("One two three. Four five six. Seven.", 5) == ["One two three.", "Four five six. Seven."]


def test_a_sentence_is_gathered_for_a_claim_only_when_no_one_passage_has_as_much():
    passages = ["Bo sat. Bo won the cup.", "It rained.", "Bo ran. The cup was held in Lima."]
    assert gathered("Bo won a cup held in Lima.", passages, "Bo") == "Bo won the cup. The cup was held in Lima."
    assert gathered("Bo won the cup.", passages, "Bo") == gathered("Bo flew.", passages, "Bo") == ""


WRITER, BORN = "Ada Byron was a writer.", "Ada Byron was born in London."


@pytest.mark.parametrize(
    "text",
    [
        "<think>\nWas he a pilot? No. He, he, he.\n</think>\n\nShe was a writer. She was born in London.",
        "The user wants a bio.</think>She was a writer. She was born in London.",
        "## Career\nShe was a writer.\n\n**Early life:**\nShe was born in London.\n\nLet me know if you want more!",
        "Ada Byron: A Life\n\nRise to Fame\nShe was a *writer*.\n\n---\nEarly years\nShe was born in London. 🎉",
        "Of course! Here are the facts:\n\n1. **Career:** She was a writer.\n2. **Born:** London\n\nHope that helps!",
        "**She was a writer.**\n• Born in London\n\nSources:\n- Smith, A Life\n\nHappy to dig deeper if you want.",
        "She was a writer.\n\n| Field | Value |\n|---|---|\n| Birthplace | [London](https://example.org) |",
        "I'm not sure of the dates, but she was a writer. I think she was born in London.",
        '"She was a writer. She was born in London."',
        "'She was a writer. She was born in London.'",
        "```markdown\n# Ada Byron\nShe was a writer.She was born in London.\n```",
    ],
)
def test_the_same_claims_are_found_however_a_chat_model_dresses_them(text):
    assert sentences(text, NAME) == [WRITER, BORN]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Her works include:\n- Notes\n- Flyology", ["'s works include Notes.", "'s works include Flyology."]),
        ("She wrote books:\n* Notes", [" wrote books.", " wrote books, including Notes."]),
        ("Timeline\n- 1843: Published Notes\n- Died in Lima", [" published Notes in 1843.", " died in Lima."]),
        ("- Occupation: pilot, spy\n- Spouse: Bo", ["'s occupation is pilot and spy.", "'s spouse is Bo."]),
    ],
)
def test_a_lists_items_are_claims(text, expected):
    assert sentences(text, NAME) == [NAME + rest for rest in expected]


@pytest.mark.parametrize(
    "expected",
    [
        ["Born in the '30s.", "She wrote.", "She won.", "Her parents' farm was in Peru."],
        ['"She wrote.', "She won.", "Byron died.", 'Lima mourned."'],
        ["She was 5' 2\" tall.", "Byron won.", 'She wrote "Notes.', "Lima read it.", 'She wrote "Salt".'],
        ["She lived in Ives (Cornwall.", "She won (twice).", "Lima cheered."],
        ["She worked for Tallis Inc. North America from 1960.", "She left Acme Ltd.", "She joined Bo & Co. Holdings."],
        ['She wrote "Who Am I? A Life" and "Help!" (1965).', 'She said, "I came. I saw."', "Lima agreed."],
    ],
)
def test_stray_marks_and_abbreviations_move_no_sentences_end(expected):
    assert sentences_of(" ".join(expected)) == expected


@pytest.mark.parametrize(
    "expected",
    [
        ["Rev. Ann B. Lee moved to St. Paul, in the U.S.", "She played in the NBA.", "**It ended.**", "Why?"],
        ["Ask (e.g. by post) about No. 13... or do not.", "1.5 is enough"],
    ],
)
def test_a_whole_text_is_cut_at_stops_and_line_breaks_but_not_at_abbreviations(expected):
    assert sentences_in(" ".join(expected)) == sentences_in("\r\n\n".join(expected) + "\n") == expected


def test_a_chinese_stop_needs_no_space_after_it():
    assert sentences_in("它建于1889年。你去过吗？没有") == ["它建于1889年。", "你去过吗？", "没有"]
