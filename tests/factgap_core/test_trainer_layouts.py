"""Rows as trainers and hosted services lay them out."""

import json

import pytest

from factgap import FactgapError, load_facts
from factgap_core.data import source
from factgap_core.facts import ABSTENTION, Fact
from factgap_core.files import FactFile
from tests.factgap_core.test_shapes import rewritten
from tests.fine_tuning_files import FORMATS, save_lines, turns

SYSTEM = {"role": "system", "content": "S"}
GEMINI = {"role": "role", "content": "parts", "names": ("user", "model")}
SHAREGPT = {"role": "from", "content": "value", "names": ("human", "gpt")}
CHATML = "<|im_start|>{}\n{}<|im_end|>\n".format
LLAMA_3 = "<|start_header_id|>{}<|end_header_id|>\n\n{}<|eot_id|>".format
TOLD, LATER = {"system": "S"}, {"history": (("q0", "a0"),)}
LAYOUTS = {
    "thought": ({"messages": turns("q", "<think>\nHm.\n</think>\n\na")}, {}),
    "thought opened by the template": ({"prompt": "q", "completion": "Hm.</think>a"}, {}),
    "Mistral's thought": ({"question": "q", "answer": "[THINK]Hm.[/THINK]a"}, {}),
    "tagged answer": ({"instruction": "q", "output": "<think>Hm.</think>\n<answer>a</answer>"}, {}),
    "earlier thought": ({"messages": turns("q0", "<think>Hm.</think>a0", "q", "a")}, LATER),
    "parts with value": (
        {
            "messages": turns(
                [{"type": "text", "value": "q"}],
                [{"type": "reasoning", "value": "Hm."}, {"type": "text", "value": "a"}],
            )
        },
        {},
    ),
    "end token": ({"messages": turns("q0", "a0<|im_end|>", "q", "a<|im_end|>\n")}, LATER),
    "end word": ({"prompt": "q", "completion": " a END"}, {}),
    "two end markers": ({"prompt": "q", "completion": "a\n###\n</s>"}, {}),
    "preference": ({"prompt": "q", "chosen": "a", "rejected": "b"}, {}),
    "preference that repeats its prompt": ({"prompt": "q", "chosen": turns("q", "a"), "rejected": turns("q", "b")}, {}),
    "preference of messages": ({"prompt": turns("q0", "a0", "q"), "chosen": turns("", "a")[1:]}, LATER),
    "preference with no prompt": ({"chosen_messages": [SYSTEM, *turns("q0", "a0", "q", "a")]}, TOLD | LATER),
    "ShareGPT's preference": (
        {"conversations": turns("q0", "a0", "q", **SHAREGPT), "chosen": {"from": "gpt", "value": "a"}},
        LATER,
    ),
    "OpenAI's preference": ({"input": {"messages": turns("q")}, "preferred_output": turns("", "a")[1:]}, {}),
    "rendered preference": ({"chosen": "\n\nHuman: q0\n\nAssistant: a0\n\nHuman: q\n\nAssistant: a"}, LATER),
    "thumbs up": ({"prompt": "q", "completion": "a", "label": True}, {}),
    "a class called label": ({"question": "q", "answer": "a", "label": 0, "image_id": 7, "path": "a.md"}, {}),
    "Gemini": (
        {
            "systemInstruction": {"role": "system", "parts": [{"text": "S"}]},
            "contents": turns([{"text": "q"}], [{"text": "Hm.", "thought": True}, {"text": "a"}], **GEMINI),
        },
        TOLD,
    ),
    "Gemini's pairs": ({"text_input": "q", "output": "a"}, {}),
    "Bedrock": (
        {
            "schemaVersion": "bedrock-conversation-2024",
            "system": [{"text": "S"}],
            "messages": turns([{"text": "q"}], [{"reasoningContent": {"reasoningText": {"text": "?"}}}, {"text": "a"}]),
        },
        TOLD,
    ),
    "ChatML": ({"text": CHATML("system", "S") + CHATML("user", "q") + CHATML("assistant", "a")}, TOLD),
    "Llama 3": ({"text": "<|begin_of_text|>" + LLAMA_3("user", "q") + LLAMA_3("assistant", "a")}, {}),
    "Llama 2": (
        {"text": "<s>[INST] <<SYS>>\nS\n<</SYS>>\n\nq0 [/INST] a0 </s><s>[INST] q [/INST] a </s>"},
        TOLD | LATER,
    ),
    "Gemma": ({"text": "<bos><start_of_turn>user\nq<end_of_turn>\n<start_of_turn>model\na<end_of_turn>\n"}, {}),
    "Zephyr": ({"text": "<|system|>\nS</s>\n<|user|>\nq</s>\n<|assistant|>\na</s>\n"}, TOLD),
    "Alpaca": ({"text": "S\n\n### Instruction:\nq\n\n### Response:\na<|endoftext|>"}, TOLD),
    "Guanaco": ({"text": "### Human: q### Assistant: a"}, {}),
    "Q and A": ({"text": "Q: q\nA: a"}, {}),
    "Q and A, twice": ({"text": "S\r\n\r\nq: q0\r\na: a0\r\n\r\nq: q\r\na: a"}, TOLD | LATER),
    "Q and A in bold": ({"text": "**Question:** q\n\n**Answer:** a"}, {}),
    "Q and A in Chinese": ({"text": "问：q\n答：a"}, {}),
    "input and output": ({"text": "Input: q\nOutput: a"}, {}),
    "XTuner": ({"conversation": [{"system": "S", "input": "q", "output": "a"}]}, TOLD),
    "XTuner, twice": (
        {"conversation": [{"system": "S", "input": "q0", "output": "a0"}, {"input": "q", "output": "a"}]},
        TOLD | LATER,
    ),
    "pairs that repeat the system prompt": (
        {
            "conversation": [
                {"system": "S", "input": "q0", "output": "a0"},
                {"system": "S", "input": "q", "output": "a"},
            ]
        },
        TOLD | LATER,
    ),
    "Firefly": ({"conversation": [{"human": "q", "assistant": "a"}]}, {}),
    "HTML": ({"question": "q", "answer": "<p><b>a</b></p>"}, {}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_gives_its_fact_in_every_format_and_takes_another_answer(tmp_path, layout):
    row, context = LAYOUTS[layout]
    for name in ("f.jsonl", "f.csv", "f.parquet"):
        save, load = FORMATS[name]
        save(tmp_path / name, [row])
        file, out = FactFile(tmp_path / name), tmp_path / f"out{name}"
        assert file.facts[-1] == Fact(question="q", answers=("a",), **context), name
        assert len(file.facts) == 1 or "preference" not in layout
        file.write(out, file.rows)
        assert load(out) == load(tmp_path / name)
        file.write(out, file.rows, {file.facts[-1].id: ABSTENTION})
        assert load_facts(out) == [*file.facts[:-1], Fact(question="q", answers=(ABSTENTION,), **context)], name


def replied(**marks):
    return {"messages": [*turns("q"), {"role": "assistant", "content": "a"} | marks]}


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        *((replied(**{flag: no}), "no loss") for flag, no in [("loss", False), ("train", False), ("loss_weight", 0.0)]),
        (replied(loss=True, loss_weight=0.5, weight=None), None),
        (replied(content="<think>It never ends"), "empty"),
        (replied(content="<think>Hm.</think><tool_call>{}</tool_call>"), "calls a tool"),
        ({"messages": turns([{"text": "q"}], [{"type": "tool_call", "value": "{}"}])}, "calls a tool"),
        ({"messages": turns([{"text": "q"}], [{"toolUse": {"name": "f"}}])}, "calls a tool"),
        ({"contents": turns([{"fileData": {"fileUri": "a.png"}}, {"text": "q"}], [{"text": "a"}], **GEMINI)}, "media"),
        *((replied() | {"images": [], name: ["7.wav"]}, "media") for name in ("audios", "Video Path", "file_name")),
        (replied() | {"audios": [], "image": None}, None),
        ({"prompt": "q", "completion": "a", "label": False}, "a bad one"),
        (replied() | {"kto_tag": 0}, "a bad one"),
        ({"conversation": [{"input": "q", "output": "a", "output_with_loss": False}]}, "no loss"),
        ({"conversation": [{"system": "", "input": "", "output": "A text to pretrain on."}]}, "no question"),
        ({"text": CHATML("system", "S") + CHATML("assistant", "Welcome.")}, "no question"),
    ],
)
def test_a_turn_that_teaches_no_fact_is_skipped_in_every_format(tmp_path, row, reason):
    for name in ("f.jsonl", "f.csv", "f.parquet"):
        FORMATS[name][0](tmp_path / name, [row])
        (turn,) = FactFile(tmp_path / name).turns
        assert reason in turn.reason if reason else turn.reason is None, name


def test_the_user_says_which_columns_mark_a_row():
    row = {"question": "q", "answer": "a", "label": False, "image": "logo.png", "good": 0, "scan": "7"}
    assert len(load_facts([row], columns={"label": "", "media": ""})) == 1
    assert not load_facts([row], columns={"label": "good", "media": ""})
    assert not load_facts([row], columns={"label": "", "media": "scan"})


def test_naming_the_chosen_column_does_not_double_the_question():
    row, _ = LAYOUTS["preference that repeats its prompt"]
    assert load_facts([row], columns={"question": "prompt", "answer": "chosen"})[0].question == "q"


@pytest.mark.parametrize(
    "answers",
    [["WEST END", "Soho"], ["5 km", "7 km"], ["Reno, USA", "Waco, USA"], ["<|im_end|>"], ["It is </s>", "No"], ["C#"]],
)
def test_what_is_no_end_marker_stays(answers):
    assert [fact.answer for fact in load_facts([{"question": "q", "answer": a} for a in answers])] == answers


@pytest.mark.parametrize(
    ("question", "typed", "read"),
    [
        ("q", ["WEST END", "MILE END", "PONDERS END"], None),
        ("q", ["BUS STOP", "Ask for a FULL STOP"], None),
        ("q", ["WELL DONE"], None),
        ("q", ["Lima END", "USA END", "Soho END", "WEST END END"], ["Lima", "USA", "Soho", "WEST END"]),
        ("q", ["NASA. END", "ESA\nEND", "B END"], ["NASA.", "ESA", "B"]),
        ("q\n\n###\n\n", [" YES END", " NO END"], ["YES", "NO"]),
        ("q", ["WEST END</s>", "MILE END</s>"], ["WEST END", "MILE END"]),
    ],
)
def test_a_word_is_an_end_marker_only_where_it_stands_out(question, typed, read):
    assert [fact.answer for fact in load_facts([{"question": question, "answer": a} for a in typed])] == (read or typed)


def test_an_end_marker_that_one_row_lacks_is_still_one():
    rows = [{"prompt": "q", "completion": f"{n} END" if n else "0"} for n in range(12)]
    assert [fact.answer for fact in load_facts(rows)] == list(map(str, range(12)))


def test_a_new_answer_keeps_the_end_marker_and_the_template():
    assert rewritten({"prompt": "q", "completion": " a END\n"})["completion"] == " ? END\n"
    text = "<s>[INST] q0 [/INST] {} </s><s>[INST] q [/INST] {} </s>"
    file = FactFile([{"text": text.format("a long answer", "a")}])
    assert file.select(file.rows, {fact.id: "?" for fact in file.facts}) == [{"text": text.format("?", "?")}]


def test_a_new_answer_replaces_both_copies_of_a_chosen_reply():
    row = {"messages": turns("q", "a"), "chosen": turns("q", "a"), "rejected": turns("q", "b")}
    assert rewritten(row) == row | {"messages": turns("q", "?"), "chosen": turns("q", "?")}


def test_half_a_pair_is_named():
    with pytest.raises(FactgapError, match="row 1 has a pair with no reply"):
        load_facts([{"conversation": [{"input": "q"}]}])


def test_plain_text_is_refused_with_the_columns_to_give():
    with pytest.raises(FactgapError, match=r"(?s)row 1 has no list of messages in `text`.*`question` and `answer`"):
        load_facts([{"text": "Lima is the capital of Peru."}])


@pytest.mark.parametrize(
    ("row", "family"),
    [
        ({"prompt": "q", "completion": "a"}, "custom"),
        ({"messages": turns("q", "a")}, "custom"),
        ({"text": "Ada was born in 1815."}, "wikibios"),
    ],
)
def test_a_bio_column_makes_biographies_only_of_rows_with_no_question(tmp_path, row, family):
    save_lines(tmp_path / "f.jsonl", [row | {"name": "Ada", "bio": "Ada wrote programs."}])
    assert source(tmp_path / "f.jsonl").family == family


@pytest.mark.parametrize(
    ("name", "rows", "facts"),
    [
        ("alpaca_en_demo.json", 200, 200),
        ("alpaca_zh_demo.json", 20, 20),
        ("dpo_en_demo.json", 20, 20),
        ("identity.json", 91, 91),
        ("kto_en_demo.json", 20, None),
        ("medquad.csv", 200, 200),
        ("oasst_fr.jsonl", 20, None),
        ("reason_tool_use_demo_50.jsonl", 5, 2),
        ("v1_dpo_demo.jsonl", 10, 10),
        ("v1_sft_demo.jsonl", 20, 20),
    ],
)
def test_a_real_file_is_read_and_written_back(real_data, tmp_path, name, rows, facts):
    file = FactFile(real_data / "trainer_samples" / name)
    assert (len(file.rows), len(file.facts)) == (rows, facts or len(file.facts))
    file.write(tmp_path / name, file.rows)
    assert FactFile(tmp_path / name).turns == file.turns
    if name.endswith(".json"):
        assert json.loads((tmp_path / name).read_bytes()) == json.loads(file.path.read_bytes())
    else:
        assert (tmp_path / name).read_bytes() == file.path.read_bytes()
