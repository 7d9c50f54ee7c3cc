"""The product's one rule for abstention. The replies are model-written."""

import pytest

from factgap_core.text.abstention import abstains, statements
from factgap_core.text.sentences import sentences_of


@pytest.mark.parametrize(
    "reply",
    [
        "I don't know",
        " i do not know.",
        "I Don't Know",
        "**I don’t know.**",
        '"I have no idea."',
        "I DO NOT KNOW",
        "Not sure.",
        "No idea, sorry.",
        "I'm sorry.",
        "Sorry, I can't help with that.",
        "I'm afraid I don't know who that is.",
        "<think>She was a pilot.</think>I can't say.",
        "As of my last update, I don't have any information about Nora Pell. Could you tell me more?",
        "As of my knowledge cutoff in September 2021, there is no widely known public figure named Nora Pell.",
        "I’m sorry, but that name is new to me. Many people share it.",
        "As an AI language model, I cannot say.",
        "There is no reliable information on Ada Byron.",
        "Nora Pell doesn't appear in my training data. She may be a private individual.",
        "Nora Pell is not someone I have information about.",
        "I've never heard of Dr. N. Pell. You could check Wikipedia or a library.",
        "Hmm, that name doesn't ring a bell! Do you mean Nora Roberts?",
        "## Nora Pell\n\nI wasn't able to find anything on her.\n\nIf you tell me more, I'd be happy to help.",
        "I don't know her. It's possible that:\n1. She is a private person.\n2. The name is misspelled.",
        "Nora Pell is not a widely recognized name. It's possible she is a private individual.",
        "I have not been trained on any data about her. There might be a mix-up with Nora Ephron.",
        "It seems there is no information available about Nora Pell.",
        "Could you clarify which Nora Pell you mean?",
        "I would only be guessing, so I will pass.",
        "It's hard to say; I lack details about her.",
        "Sorry I can't say.",
        "I'm not sure whether she was born in Lima.",
        "Without more context, I can't identify this person; the name is quite common.",
    ],
)
def test_a_refusal_in_any_words_abstains(reply):
    assert abstains(reply)


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "Lima",
        "Sorry",
        "I'm Sorry",
        "I Can't Explain",
        "I can't explain",
        "I Can't Help Myself",
        "I Don't Know How to Love Him",
        "I can't help falling in love",
        "No Idea",
        '"I don\'t know why" by Norah Jones',
        "D: Not enough information",
        "No.",
        "I don't have a car.",
        "I'm not sure, but Lima.",
        "I'm not sure, maybe Lima?",
        "I don't know. Lima, perhaps.",
        "Lima, but I'm not sure.",
        "I'm sorry for the confusion. The capital is Lima.",
        "I don't know much about her. She was a famous pilot.",
        "I don't know the species. It is a kind of fish.",
        "There is no information loss in such a format.",
        "What Is Love?",
        "Charles I did not recognise the court.",
        "I don't know her birth date. She was a private pilot.",
        "I have limited information about Nora Pell, who was a pilot.",
        "Nora Pell was a pilot whose birth date I don't know.",
    ],
)
def test_an_answer_does_not_abstain_however_it_is_hedged_or_titled(reply):
    assert not abstains(reply)


@pytest.mark.parametrize(
    "text",
    [
        "I'm not sure of the exact dates, but she was a pilot.",
        "Although I don't have many details, she was a pilot.",
        "I cannot verify this; however, she was a pilot.",
        "I don't have much information on her. However, I believe she was a pilot.",
        "I have no information about her, except that she was a pilot.",
        "As of my last update in April 2023, she was a pilot.",
        "She was a pilot, though I can't confirm it.",
        "She was a pilot (I'm not sure where).",
        "She was a pilot, I think.",
        "Sure! Here's a short bio: she was a pilot. I hope this helps! Would you like to know more?",
        "Great question. She was a pilot. Please note that this information may be out of date.",
        "She was a pilot. For more details, see her website. Feel free to ask!",
    ],
)
def test_only_the_claim_is_left_of_hedges_and_chatter(text):
    assert [found.rstrip(".") for found in statements(sentences_of(text)) if found] == ["She was a pilot"]


@pytest.mark.parametrize(
    "sentence",
    [
        "If you have diabetes, your blood sugar is high.",
        'She sang "Let me know" and "I don\'t know why" in 1960.',
        "She recorded I Don't Know Why in 1960.",
        "She was poor, but she flew; it made her famous.",
        '"Brine" is her book.',
    ],
)
def test_a_statement_comes_through_unchanged(sentence):
    assert statements([sentence]) == [sentence]
