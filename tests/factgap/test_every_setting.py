"""Each setting of a study is changed in turn, in a workspace whose stages have finished without doing any work."""

from functools import reduce
from types import SimpleNamespace

import pytest

from factgap.settings import merged
from factgap.splitting.labelling import describe_file_split, describe_split
from factgap.study.grid import resolve, study_keys
from factgap.study.plan import Plan
from factgap.study.stages import Ledger
from factgap_core.engines.store import Store
from factgap_core.facts import Fact
from factgap_core.prompts import limits, render
from factgap_core.protocol import SWITCHED_OFF
from factgap_core.storage import write_json, write_text
from factgap_core.workspace import Workspace

SERVER = {"url": "http://localhost:1/v1", "model": "served"}
COMMON = {"model": "some/model", "chat_template": False, "evaluation": {"tasks": ["id", "id_cot"]}}
ARMS = {"known": {}, "some": {"unknown_share": 0.5}, "all": {}, "mine": {"facts": "file", "file": "mine.csv"}}
BASES = {
    "file": {"data": "rows.csv", "arms": ARMS},
    "served": {
        "data": "rows.csv",
        "arms": ARMS,
        "probe": {"server": SERVER},
        "demonstrations": {"writer": SERVER},
        "factscore": {"splitter": SERVER, "judge": SERVER},
        "training": {"lora": {}},
    },
    "guarded": {
        "data": "rows.csv",
        "arms": {"some": {"unknown_share": 1, "teach": {}}},
        "training": {"lora": {}, "guard": {}},
    },
    "eq": {"data": "eq", "arms": ["known"], "evaluation": {"tasks": ["eq_ood", "eq_rephrased_minor"]}},
    "foreign": {"data": "cities", "arms": ["known"], "evaluation": {"tasks": ["mine"], "include_path": ["tasks"]}},
}

NOTHING = set()
# Labels and pools stay the same here. In a real run, what reads them follows whenever they change.
SPLIT = {"split"}
DESCRIBED = {"split", "arms", "scores"}  # the setting is in split.json, which these read
PROMPT = DESCRIBED | {"checkpoints"}
GUARD = {"lora.whitened": True} | {f"guard.{key}": 2 for key in ("weight", "replies", "openings", "penalty", "drift")}
TRAINING = {
    "epochs": 2,
    "steps": 2,
    "batch_size": 2,
    "learning_rate": 0.5,
    "weight_decay": 0.5,
    "schedule": "cosine",
    "warmup_steps": 2,
    "early_stop": "loss",
    "target_loss": 0.5,
    "max_length": 99,
    "lora.rank": 2,
    "lora.alpha": 2,
    "until_learned": 0.5,
    "round_steps": 2,
}
HOW_A_SERVER_IS_CALLED = {"key_variable": "OTHER", "concurrency": 1, "retries": 1, "timeout": 9}
WHICH_SERVER = {"url": "http://localhost:2/v1", "model": "other"}
SERVERS = ("probe.server", "demonstrations.writer", "factscore.splitter", "factscore.judge")
COLUMNS = ("question", "answer", "messages", "choices", "context", "system", "relation", "label", "media")


def rows(prefix, values, stale, base="file"):
    return {f"{prefix}.{key}".lstrip("."): (base, value, stale) for key, value in values.items()}


# Each key: the study in which it is changed, its new value, and the kinds of stage that then have work to do.
ROWS = {
    **rows("", {"model": "other/model"}, PROMPT | {"analyses"}),
    **rows("", {"data": "other.csv"}, DESCRIBED),
    **rows("splits", dict.fromkeys(["train", "validation", "test"], "other.csv"), SPLIT),
    **rows("", {"seeds": [0, 1]}, {"checkpoints", "scores"}),
    **rows("", {"protocol": "paper"}, {"arms", "scores"}),
    **rows("", {"precision": "bfloat16", "chat_template": True}, PROMPT),
    **rows("arms.NAME", {"facts": "matched"}, {"split", "arms"}),
    **rows("arms.NAME", {"unknown_share": 0.25, "abstain": True, "drop_unknown": True}, {"arms"}),
    **rows("arms.NAME.teach", {"anchors": 2, "rewordings": 1, "abstentions": 1, "true_anchors": True}, {"arms"}),
    **rows("arms.NAME", {"fraction": 0.5, "file": "other.csv"}, {"arms"}),
    **rows("arms.NAME", {"tasks": ["known"]}, {"scores"}),
    **rows("arms.NAME.training", TRAINING, {"checkpoints"}, "served"),
    **rows("training", TRAINING, {"checkpoints"}, "served"),
    **rows("arms.NAME.training", GUARD, {"checkpoints"}, "guarded"),
    **rows("training", GUARD, {"checkpoints"}, "guarded"),
    **rows("sizes", {"arm": 9, "train": 9, "validation": 9, "test": 9}, DESCRIBED),
    **rows("probe", {"sets": 2, "shots": 2, "samples": 2, "full": True, "rotate": True}, DESCRIBED),
    **rows("probe", {"faint": 0.5, "method": "plain", "seed": 2}, DESCRIBED),
    **rows("probe.server", WHICH_SERVER, DESCRIBED, "served"),
    **rows("labelling", {"lenient": True, "long_samples": 2, "long_threshold": 0.9, "file": "mine.csv"}, DESCRIBED),
    **rows("labelling", {"skip_by": "rules"}, DESCRIBED),
    **rows("labelling", {"other_words": False, "long_method": "sampling"}, DESCRIBED),
    **rows("demonstrations", {"shots": 2, "sets": 2, "search": 2}, SPLIT),
    **rows("demonstrations.writer", {"model": "other"}, {"analyses"}, "served"),
    **rows("templates", {"zero_shot": "{question}!", "separator": "\n"}, PROMPT),
    **rows("templates", dict.fromkeys(["fewshot", "cot", "clean_first"], "{question}!"), DESCRIBED),
    **rows("templates", {"cot_answer": "So:", "cot_stop": "\nQ:"}, DESCRIBED),
    **rows("decoding", {"answer_tokens": 99}, PROMPT),
    **rows("decoding", {"long_tokens": 99, "cot_tokens": 99, "temperature": 0.9, "top_k": 9}, DESCRIBED),
    **rows("evaluation", {"tasks": ["known"], "demo_sources": ["unknown"], "demo_sets": [2]}, {"scores"}),
    **rows("evaluation", {"backend": "hf", "batch_size": 2}, {"scores"}),
    **rows("evaluation", {"pool": "validation"}, {"split", "scores"}),
    **rows("evaluation", {"rephrase_with": "writer"}, {"rephrasings"}, "eq"),
    **rows("evaluation", {"include_path": ["other_tasks"]}, {"scores"}, "foreign"),
    **rows("factscore", {"retriever": "other", "knowledge": "other.csv", "passages": 2}, DESCRIBED),
    **rows("factscore", {"threshold": 0.5, "gamma": 2, "precision": "float32"}, DESCRIBED),
    **rows("factscore.splitter", WHICH_SERVER, DESCRIBED, "served"),
    **rows("factscore.judge", WHICH_SERVER, DESCRIBED, "served"),
    **rows("data_options.columns", dict.fromkeys(COLUMNS, "other"), DESCRIBED),
    **rows("data_options", dict.fromkeys(["sheet", "split", "subset"], "other"), DESCRIBED),
    **rows("data_options", {"skip_malformed": True, "encoding": "cp1250", "header": False}, DESCRIBED),
    **rows("data_options", {"single_answer": False, "ood_relations": ["P50"]}, DESCRIBED | {"similarity"}, "eq"),
    # These change no result. They choose what is reported of finished work, or how and where the work is done.
    **rows("", {"compare": [["known", "untuned"]]}, NOTHING),
    **rows("arms.NAME", {"checkpoints": ["convergence"]}, NOTHING),
    **rows("evaluation", {"checkpoints": ["convergence"], "untuned": False}, NOTHING),
    **rows("evaluation", {"margin": 0.5, "keep_checkpoints": False}, NOTHING),
    **rows("resources", {"micro_batch_size": 2, "gradient_checkpointing": True, "accelerate_config": "fsdp"}, NOTHING),
    **rows("resources", {"save_minutes": 2, "trackers": ["wandb"], "check_fit": False}, NOTHING),
    **rows("demonstrations.writer", {"url": WHICH_SERVER["url"]}, NOTHING, "served"),  # its texts may have been edited
    **{key: row for server in SERVERS for key, row in rows(server, HOW_A_SERVER_IS_CALLED, NOTHING, "served").items()},
}
FILE_KEYS = {"include", "out", "reuse"}  # they say which studies run and where, and are no part of one
CONVERSATION = Fact(question="And then?", answers=["No"], system="Be brief.", history=[("Who?", "Ada")])


def facts_of(data, options):
    """Stands in for the reader, so that any option suits the file."""
    facts = [Fact(question=f"Where is {data} {options.split}?", answers=["Peru"])]
    return SimpleNamespace(facts=[*facts, Fact(question="Who is Ada?", answers=["She is a writer of notes."])])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("settings")
    for name in ("rows.csv", "other.csv", "mine.csv"):
        write_text(folder / name, f"question,answer\n{name},a\n")
    for name in ("tasks", "other_tasks"):
        write_text(folder / name / "mine.yaml", f"task: mine\ndoc_to_text: {name}\n")
    asked = {"chat_template": True, "thoughts": SWITCHED_OFF, "on_gpu": False}
    engine = SimpleNamespace(count_tokens=lambda text: len(text.split()), **asked)
    with pytest.MonkeyPatch.context() as patched:
        patched.chdir(folder)
        patched.setattr("factgap.study.own_files.FactFile", facts_of)
        patched.setattr("factgap.splitting.labelling.open_engine", lambda *_: engine)
        patched.setattr("lm_eval_tasks.foreign._built_in", dict)
        for base in BASES:
            finish(planned(folder, base))
        yield folder


def planned(folder, base, change=None):
    return Plan(resolve(merged(COMMON, BASES[base], change or {}), base), Workspace(folder / base))


def write_split(plan):
    study, store = plan.study, Store(plan.workspace.journal_folder)
    if plan.has_own_rows:
        split = describe_file_split(study.asking, plan.source, facts_of(study.data, study.data_options).facts, store)
    else:
        split = describe_split(study.asking, plan.source, store)
    write_json(plan.workspace.split_file, split)
    return split.prompting


def finish(plan):
    for stage in plan.stages:
        with Ledger(plan.workspace.root).running(stage):
            for output in stage.outputs:
                write_text(output if output.suffix else output / "metrics.jsonl", "")
            if stage is plan.split:
                write_split(plan)


def test_every_setting_has_a_row():
    keys = study_keys()
    leaves = {key for key in keys if not any(other.startswith(f"{key}.") for other in keys)}
    assert leaves == ROWS.keys() | FILE_KEYS


@pytest.mark.parametrize("key", ROWS)
def test_a_setting_calls_for_the_right_stages(folder, key):
    base, value, expected = ROWS[key]
    arm = {"arms.NAME.fraction": "all", "arms.NAME.file": "mine"}.get(key, "some")
    change = reduce(lambda inner, name: {name: inner}, reversed(key.replace("NAME", arm).split(".")), value)
    before, plan, ledger = write_split(planned(folder, base)), planned(folder, base, change), Ledger(folder / base)
    after = before if ledger.is_done(plan.split) else write_split(plan)

    stale = [stage.name.split("/") for stage in plan.stages if not ledger.is_done(stage)]
    assert {kind for kind, *_ in stale} == expected
    if key.startswith("arms."):
        assert {name[1] for name in stale if len(name) > 1} <= {arm, "untuned"}
    shown = [(render(CONVERSATION, "zero_shot", one).text(), limits("zero_shot", one)) for one in (before, after)]
    assert shown[0] == shown[1] or "checkpoints" in expected, "training sees this setting"
