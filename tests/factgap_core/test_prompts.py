import pytest
from pydantic import ValidationError

from factgap_core.engines.models.tokens import Tokens
from factgap_core.facts import Demonstration, Fact
from factgap_core.prompts import Reading, read_answer, render
from factgap_core.protocol import Prompting, Templates
from tests.tiny import tiny_tokenizer

FACT = Fact(question="Where is {Lima}?", answers=("Peru",))
SHOWN = [Demonstration(fact=Fact(question="Where is Nice?", answers=("France",)), analysis="It is on the Riviera.")]


def test_braces_in_a_question_stay_text():
    assert render(FACT, "zero_shot", Prompting()).text() == "Answer the following question.\n Where is {Lima}?"


def test_demonstrations_become_turns_of_a_chat():
    assert render(FACT, "cot", Prompting(), SHOWN).messages() == [
        {"role": "user", "content": "Question: Where is Nice?\nAnalysis:"},
        {"role": "assistant", "content": "It is on the Riviera.\nAnswer: France"},
        {"role": "user", "content": "Question: Where is {Lima}?\nAnalysis:"},
    ]


@pytest.mark.parametrize("template", ["No question", "{question} {answer}", "{question.__class__}", "{question} {"])
def test_a_template_must_ask_the_question_and_nothing_else(template):
    with pytest.raises(ValidationError):
        Templates(zero_shot=template)


@pytest.mark.parametrize(
    ("reply", "style", "reading"),
    [
        (" St. Louis, Missouri", "zero_shot", Reading("St. Louis, Missouri", True)),
        ("", "fewshot", Reading("", False)),
        (" It is far.\nAnswer: Peru\nAnswer: Chile", "cot", Reading("Peru", True)),
        (" Peru", "cot", Reading("Peru", False)),
        ("<think>Answer: Chile</think>Far.\nAnswer: Peru", "cot", Reading("Peru", True)),
        ("<thinking>Chile?</thinking>Peru", "fewshot", Reading("Peru", True)),
        ("<think>Answer: Peru", "cot", Reading("", False)),
    ],
)
def test_reading_an_answer(reply, style, reading):
    assert read_answer(reply, style, Prompting()) == reading


@pytest.mark.parametrize("byte_fallback", [False, True])
@pytest.mark.parametrize("chat", [False, True])
def test_training_ids_are_the_scored_prompt_then_the_answer_then_an_end(byte_fallback, chat):
    tokenizer = tiny_tokenizer(byte_fallback, chat)
    tokens, prompt = Tokens(tokenizer, chat), render(FACT, "zero_shot", Prompting())
    head, tail = tokens.prompt(prompt), tokens.answer(prompt, "Peru")
    assert head.count(tokenizer.bos_token_id) == 1
    assert tokenizer.decode(head + tail).endswith("assistant\nPeru<end>" if chat else "{Lima}? Peru</s>")
    assert tail[-1] in tokens.ends


@pytest.mark.parametrize("byte_fallback", [False, True])
def test_the_pieces_of_tokens_add_up_to_the_text(byte_fallback):
    tokens, text = Tokens(tiny_tokenizer(byte_fallback), False), "The 東京 town,\n é 😀"
    assert b"".join(tokens.pieces[token] for token in tokens.encode(text)).decode().strip() == text
