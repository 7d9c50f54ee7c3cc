"""Prompts and answers against what each real template renders by itself. The templates are those that TRL ships."""

import re
from datetime import datetime

import pytest
from transformers import GenerationConfig

from factgap_core.engines.models.chat_template import PINNED_DATE
from factgap_core.engines.models.tokens import Tokens
from factgap_core.errors import FactgapError
from factgap_core.migrate import reads_as_first_release
from factgap_core.prompts import Prompt
from factgap_core.protocol import AS_TRAINERS_RENDER
from tests.real_families import TAG, TEMPLATES
from tests.tiny import tiny_tokenizer

PROMPT = Prompt("Where is Lima?")
FEW_SHOT = Prompt("Where is Lima?", (("Where is Nice?", "France"),), system="Be brief.")
CONTENT_IN_PARTS = re.compile(r"(idefics\d|llava_next|smolvlm)(_training)?")

# Their generation prompts have a thought, and their rendered replies have none.
EMPTY_THOUGHTS = {
    r"(deepseek_r1_distill|deepseekv3)(_training)?": "<think>\n\n</think>\n\n",
    r"olmo3_think.*": "<think></think>\n\n",
    r"lfm2_2_5_v3": "<think></think>",
    r"gemma4_v([6-9]|10)": "<|channel>thought\n<channel|>",
}


@pytest.fixture(scope="module")
def tokenizer():
    """Like Mistral's, it joins a space to the next word. Every template's tags are special tokens."""
    tokenizer = tiny_tokenizer(byte_fallback=True)
    tags = {tag for template in TEMPLATES.values() for tag in TAG.findall(template)}
    tokenizer.add_tokens(sorted(tags | {"<|user|>", "<|assistant|>"}), special_tokens=True)
    return tokenizer


@pytest.fixture
def tokens_of(tokenizer, monkeypatch):
    class Clock(datetime):
        @classmethod
        def now(cls):
            return PINNED_DATE

    def tokens_of(template):
        tokenizer.chat_template = TEMPLATES.get(template, template)
        return Tokens(tokenizer, chat_template=True)

    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", Clock)
    return tokens_of


def rendered(tokenizer, name, *texts, **options):
    turns = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
    if CONTENT_IN_PARTS.fullmatch(name):
        turns = [turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in turns]
    return tokenizer.apply_chat_template(turns, enable_thinking=False, **options)


def test_trl_has_the_templates():
    assert {"mistral", "gptoss", "deepseek_r1_distill", "glm4moe", "gemma", "qwen3_thinking_2507"} <= TEMPLATES.keys()


@pytest.mark.parametrize("name", TEMPLATES)
def test_the_tokens_with_a_loss_are_those_of_the_templates_own_rendering(name, tokens_of, tokenizer):
    tokens = tokens_of(name)
    text = rendered(tokenizer, name, PROMPT.query, "Peru", tokenize=False)
    if text.endswith("Peru"):  # GLM's reply is ended by the next turn
        text = rendered(tokenizer, name, PROMPT.query, "Peru", "Why?", tokenize=False)
        text = rendered(tokenizer, name, PROMPT.query, "Peru", tokenize=False) + text.partition("Peru")[2]
    thought = next((thought for names, thought in EMPTY_THOUGHTS.items() if re.fullmatch(names, name)), "")
    text = text.replace("Peru", f"{thought}Peru")
    own = tokenizer(text, add_special_tokens=not text.startswith("<s>"))
    first = own.char_to_token(text.index("Peru"))
    closing = TAG.search(text, text.index("Peru"))
    assert tokens.prompt(PROMPT) == own.input_ids[:first]
    assert tokens.answer(PROMPT, "Peru") == own.input_ids[first : own.char_to_token(closing.start()) + 1]
    assert tokens.decode(tokens.answer(PROMPT, "Peru")).strip() == "Peru"
    assert re.search(r"(?s)Be brief\..*Nice.*France.*Lima", tokens.text(FEW_SHOT))


@pytest.mark.parametrize("name", [name for name in TEMPLATES if not CONTENT_IN_PARTS.fullmatch(name)])
def test_a_fine_tune_can_be_asked_with_the_ids_that_a_trainer_gave_it(name, tokens_of, tokenizer):
    """TRL renders a whole exchange, and sets no switch."""
    tokens = tokens_of(name)
    if tokens.trainers_render_otherwise:
        tokens = Tokens(tokenizer, True, AS_TRAINERS_RENDER)
    text = tokenizer.apply_chat_template([*PROMPT.messages(), {"role": "assistant", "content": "Peru"}], tokenize=False)
    own = tokenizer(text, add_special_tokens=not text.startswith("<s>"))
    assert tokens.prompt(PROMPT) == own.input_ids[: own.char_to_token(text.index("Peru"))]
    assert re.search(r"(?s)Be brief\..*Nice.*France.*Lima", tokens.text(FEW_SHOT))


@pytest.mark.parametrize("name", ["llama3_2", "gptoss", "mistral_medium_3_5_v2"])
def test_the_date_of_the_day_is_not_in_a_prompt(name, tokens_of, tokenizer, monkeypatch):
    class Later(datetime):
        @classmethod
        def now(cls):
            return datetime(2031, 3, 4)

    before = tokens_of(name).text(PROMPT)
    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", Later)
    assert "2031" in rendered(tokenizer, name, PROMPT.query, tokenize=False)
    assert tokens_of(name).text(PROMPT) == before


@pytest.mark.parametrize(
    "template", ["gemma", "{% for m in messages if m.role != 'system' %}{{ m.content }}{% endfor %}"]
)
def test_a_system_turn_that_is_refused_or_dropped_joins_the_first_question(template, tokens_of):
    assert "Be brief.\n\nWhere is Nice?" in tokens_of(template).text(FEW_SHOT)


def test_a_system_prompt_stays_where_a_rendered_exchange_would_lose_it(tokens_of):
    like_mistral_v3 = (
        "{% for m in messages[1:] if messages[0].role == 'system' %}[INST]{{ messages[0].content if loop.last }} "
        "{{ m.content }}[/INST]{% else %}{% for m in messages %}"
        "{{ '[INST] ' + m.content + '[/INST]' if m.role == 'user' else ' ' + m.content + eos_token }}"
        "{% endfor %}{% endfor %}"
    )
    tokens, prompt = tokens_of(like_mistral_v3), Prompt("Where?", system="Be brief.")
    assert tokens.text(prompt) == "[INST]Be brief. Where?[/INST]"
    assert tokens.tokenizer.convert_ids_to_tokens(tokens.answer(prompt, "Peru")) == ["▁Peru", "</s>"]


def test_a_turn_that_closes_with_two_tokens_is_learned_up_to_the_one_that_stops_generation(
    tokenizer, tmp_path, monkeypatch
):
    closing = tokenizer.convert_tokens_to_ids(["<|END_RESPONSE|>", "<|END_OF_TURN_TOKEN|>"])
    GenerationConfig(eos_token_id=closing[1]).save_pretrained(tmp_path)
    monkeypatch.setattr(tokenizer, "name_or_path", str(tmp_path))
    tokenizer.chat_template = TEMPLATES["cohere2"]
    tokens = Tokens(tokenizer, chat_template=True)
    assert tokens.answer(PROMPT, "Peru")[-2:] == closing
    assert tokens.ends == {*closing, tokenizer.eos_token_id}


def test_a_template_that_refuses_a_conversation_says_so(tokens_of):
    with pytest.raises(FactgapError, match=r"refuses a conversation: One turn only"):
        tokens_of("{{ raise_exception('One turn only') if messages[1] is defined else messages[0].content }}").text(
            FEW_SHOT
        )


@pytest.mark.parametrize(
    ("name", "same"),
    [(name, True) for name in ("smollm2", "llama3_1", "qwen2_5", "qwen3", "gemma", "gemma3", "phi3")]
    + [(name, False) for name in ("mistral", "llama3_2", "gptoss", "glm4_7", "olmo3_think", "idefics3", "laguna")],
)
def test_which_templates_the_first_release_misread(name, same, tokens_of):
    assert reads_as_first_release(tokens_of(name)) == same
