"""The only module that knows what earlier releases stored. They all wrote format 1 (docs/workspace.md).

Format 2 records what those releases left unsaid:

- which files in a folder are factgap's. Release 0.1 kept no record, and 0.2 knew weights by their size alone;
- the commit of a Hub model, which is taken to be today's unless dates speak against it;
- a stage's newer inputs, as far as the folder shows what they were. An input that stays missing makes the stage stale,
  as `template_method` does where 0.1 misread the chat template.

A command calls `folder` or `training_run` before it writes there. Each step replaces one file whole and can be
repeated, and the format's version is written last. No result is rewritten or deleted. A folder that is only read is
left as it is: `stage_entry` and the functions under "Results" say what a migration would find in it.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import TemplateError

from factgap_core.engines.bare_names import identity_in, was_current
from factgap_core.engines.models.commits import commits_of, weights_of
from factgap_core.engines.opening import open_engine
from factgap_core.engines.specs import ModelSpec
from factgap_core.engines.store import Store
from factgap_core.engines.way_of_asking import TRUSTS_TEMPLATES
from factgap_core.errors import FactgapError
from factgap_core.facts import Fact, Finding, digest_of_facts
from factgap_core.files import FactFile
from factgap_core.harness_logs import is_log
from factgap_core.prompts import Prompt
from factgap_core.protocol import CHECKPOINTS, POOLS, TEMPLATE_METHOD, UNTUNED, DataOptions
from factgap_core.storage import digest, model_identity, read_json, read_jsonl, write_json
from factgap_core.storage.ownership import Owned
from factgap_core.urls import hide_secrets, is_url
from factgap_core.workspace import FORMAT, Entry, Split, Workspace

if TYPE_CHECKING:
    from factgap_core.engines.models.tokens import Tokens

Json = dict[str, Any]


def folder(root: Path) -> None:
    """Bring a workspace, or a grid with its cells, to today's format. Any other folder is left alone."""
    workspaces = Workspace.within(root)
    runs = [run for workspace in workspaces for run in workspace.root.glob("checkpoints/*/seed-*")]
    for one in dict.fromkeys([root, *(workspace.root for workspace in workspaces), *runs]):
        _record_own_files(one)
    for workspace in workspaces:
        if is_due(workspace.root) and not workspace.is_locked:  # whoever holds the lock has seen to it
            with workspace.locked():
                _migrate_workspace(workspace)


def is_due(root: Path) -> bool:
    """A folder of a newer format is refused."""
    return Workspace(root).marker_file.is_file() and Workspace.open(root).format < FORMAT


def stage_entry(root: Path, stage: str) -> Entry | None:
    """A stage's entry in today's format, whichever format its workspace has. It writes nothing."""
    workspace = Workspace(root)
    if not workspace.entry_file(stage).exists():
        return None
    return _Stage(workspace, stage).entry if is_due(root) else read_json(workspace.entry_file(stage), Entry)


def training_run(root: Path) -> None:
    """Bring a run's folder to today's format. It has no version, so what its settings lack shows its age."""
    _record_own_files(root)
    file = root / "settings.json"
    if not (Owned(root).files(file) and (settings := _object(file, "model", "prompting"))):
        return
    model = settings["model"]
    added: Json = {}
    if "commits" not in settings and commits_of(model) and was_current(model, _stored_at(file)):
        added["commits"] = commits_of(model)
    if _lacks_template_method(settings) and weights_of(model) and not _misread_template(model):
        added["template_method"] = TEMPLATE_METHOD
    if added:
        Owned(root).write_json(file, settings | added)


def _migrate_workspace(workspace: Workspace) -> None:
    """What cannot be judged on this machine, for lack of a model or a file, waits for a later opening."""
    store = Store(workspace.journal_folder)
    if store.begun and not store.get(TRUSTS_TEMPLATES, [None]):  # release 0.2 did not try how a model is to be asked
        store.put(TRUSTS_TEMPLATES, None, True)
    if workspace.design_file.exists() and workspace.split_file.exists() and is_misread(workspace.split()):
        design = workspace.design()
        workspace.owned.write_json(workspace.design_file, design.model_copy(update={"pending": design.scorings}))
    stages = [_Stage(workspace, name) for name in _stage_names(workspace.root)]
    for stage in stages:
        if stage.is_judged and stage.entry != stage.stored:
            write_json(workspace.entry_file(stage.name), stage.entry)
    if all(stage.is_judged for stage in stages):
        workspace.write_marker()


# Stages


class _Stage:
    """One stage's entry, completed from the files around it."""

    def __init__(self, workspace: Workspace, name: str) -> None:
        self.workspace, self.name = workspace, name
        self.stored = read_json(workspace.entry_file(name), Entry)
        self.is_judged = True
        """False if a model or a file that would tell is not at hand. The stage then has the benefit of the doubt."""
        self._split, self._study = _object(workspace.split_file), _object(workspace.root / "study.json")
        self._inputs: Json = _without_secrets(self.stored.inputs)
        self._weights, self._excused = dict(self.stored.weights), dict(self.stored.excused)
        if self._inputs:
            self._complete()
        self.entry = self.stored.model_copy(
            update={"inputs": self._inputs, "weights": self._weights, "excused": self._excused}
        )

    def _complete(self) -> None:
        kind, _, rest = self.name.partition("/")
        if kind in ("split", "perturbed"):
            self._complete_labelling()
        elif kind == "arms" and self._inputs.get("file") and "facts" not in self._inputs:
            self._add_facts_of_arm(rest)
        elif kind == "checkpoints":
            self._complete_training(rest.partition("/")[0])
        elif kind == "scores":
            self._complete_scoring(is_untuned=rest.startswith(f"{UNTUNED}/"))
        elif (writer := self._inputs.get("writer")) and writer == self._study.get("demonstrations", {}).get("writer"):
            self._add_weights("writer", writer)

    def _complete_labelling(self) -> None:
        inputs = self._inputs
        is_served, has_own_rows = bool(inputs["probe"]["server"]), "labelling" in inputs
        if self._study or not is_served:  # a model that is only served has a name that means nothing here
            self._add_weights("model", self._model)
        self._add_weights_of_factscore(self._split.get("factscore"))
        self._add_template_method({} if is_served else self._split)
        if self.name != "split":
            return
        if has_own_rows and "facts" not in inputs:
            self._add_facts_of_split()
        if "factscore" in inputs:
            self._excuse("factscore_files", "")
        if not self.stored.finished:
            return
        if "factscore" in inputs:
            self._excuse("factscore_method", "The split's long answers were labelled by an earlier FActScore.")
        if has_own_rows:
            if inputs.get("skipping_method") in (None, 2):
                self._excused["skipping_method"] = "The split's rows about facts were chosen by earlier rules."
            self._excuse(
                "turn_method", "The split passed long answers with a wrong detail, and failed reworded short ones."
            )
        if is_served:
            self._excuse("server_method", "The split took a server's empty or cut-off replies for wrong answers.")

    def _complete_training(self, arm: str) -> None:
        run, training = self.workspace.root / self.name, self._inputs["training"]
        settings = _object(run / "settings.json", "prompting")
        self._add_weights("model", self._model)
        self._add_template_method(settings)
        if not settings:
            return
        self._inputs.setdefault("separator", settings["prompting"]["templates"]["separator"])
        if training["max_length"] == 2048:  # which was the default
            left_some_out = _object(run / "summary.json").get("too_long")
            warning = f"The arm {arm} was trained without its examples of over 2,048 tokens."
            self._excuse("any_length", warning if left_some_out else "")
        if self.stored.finished and self._split.get("family") == "mmlu" and training["early_stop"] == "exact_match":
            self._excuse("early_stop_method", f"The early stop of {arm} was chosen by an earlier score of MMLU.")

    def _complete_scoring(self, is_untuned: bool) -> None:
        if "factscore_method" in self._inputs:
            self._add_weights_of_factscore(self._inputs["factscore"] or self._split.get("factscore"))
        if is_untuned:
            self._add_weights("model", self._model)
            if "definition" not in self._inputs:  # the harness applies the template for its own tasks
                self._add_template_method(self._split)

    @property
    def _model(self) -> str:
        """An entry has a Hub model's name, but of a folder only the last part, with a digest after a space."""
        recorded: str = self._inputs["model"]
        return (self._study.get("model") or self._split.get("reference_model", "")) if " " in recorded else recorded

    def _excuse(self, key: str, warning: str) -> None:
        if key not in self._inputs:
            self._excused[key] = warning

    def _add_weights(self, role: str, model: str) -> None:
        if role in self._weights:
            return
        if not (model and weights_of(model)):
            self.is_judged = False
        elif role != "model" or model_identity(model) == self._inputs["model"]:
            stored_at = _stored_at(self.workspace.entry_file(self.name), self.workspace.journal_folder)
            self._weights[role] = weights_of(model) if was_current(model, stored_at) else ("an earlier commit",)

    def _add_weights_of_factscore(self, settings: Json | None) -> None:
        for role in ("splitter", "retriever", "judge"):
            if isinstance(part := (settings or {}).get(role), str) and part not in ("sentences", "bm25"):
                self._add_weights(role, part)

    def _add_template_method(self, made: Json) -> None:
        """`made` is the split or the run's settings, which say whether the template was used."""
        of_split = _object(self.workspace.entry_file("split")).get("inputs", {})
        if "template_method" in self._inputs or not (of_split | self._inputs).get("chat_template", "auto"):
            return
        if not (made and _lacks_template_method(made) and _misread_template(self._model)):
            self._inputs["template_method"] = TEMPLATE_METHOD

    def _add_facts_of_split(self) -> None:
        """If the pools hold facts of today's reading alone, and all of them unless `sizes` has cut a pool."""
        if not (self._split and all(self.workspace.pool_file(pool).exists() for pool in POOLS)):
            return
        if today := self._reading_of(self._study.get("data")):
            whole, marks = today
            pools, sizes = {pool: self.workspace.pool(pool) for pool in POOLS}, self.workspace.split().sizes
            held = _marks([fact for facts in pools.values() for fact in facts])
            is_cut = any(len(facts) == getattr(sizes, pool) for pool, facts in pools.items())
            if held <= marks if is_cut else held == marks:
                self._inputs["facts"] = digest({"train": whole})

    def _add_facts_of_arm(self, arm: str) -> None:
        if self.workspace.arm_file(arm).exists() and (today := self._reading_of(self._inputs["arm"]["file"])):
            whole, marks = today
            if _marks(self.workspace.arm(arm)) <= marks:
                self._inputs["facts"] = whole

    def _reading_of(self, data: str | None) -> tuple[str, frozenset[str]] | None:
        if data and self._split:
            beside = self.workspace.root / data
            version = beside.stat().st_mtime_ns if beside.exists() else 0
            if reading := _reading(str(beside) if version else data, self.workspace.split().data_options, version):
                return reading
        self.is_judged = False
        self._excuse("facts", "")
        return None


@lru_cache(maxsize=16)
def _reading(data: str, options: DataOptions, version: int) -> tuple[str, frozenset[str]] | None:
    """The digest and the marks of a user's facts as they are read today, if they can be."""
    try:
        facts = FactFile(data, options).facts
    except FactgapError:
        return None
    return digest_of_facts(facts), _marks(facts)


def _marks(facts: Iterable[Fact]) -> frozenset[str]:
    """An id covers the question, its context and the set of answers. The first answer is what is trained on."""
    return frozenset(digest(fact.id, fact.answer) for fact in facts)


def _without_secrets(inputs: Any) -> Any:
    """A URL was stored as it was typed."""
    if isinstance(inputs, dict):
        urls = {key: hide_secrets(inputs[key]) for key in ("url", "knowledge") if is_url(str(inputs.get(key)))}
        return {key: _without_secrets(inner) for key, inner in inputs.items()} | urls
    return inputs


def _stage_names(root: Path) -> list[str]:
    entries = (file for file in sorted((root / "stages").rglob("*.json")) if _object(file, "inputs", "finished"))
    return [file.relative_to(root / "stages").as_posix().removesuffix(".json") for file in entries]


def _stored_at(result: Path, journal: Path | None = None) -> float:
    """A copy of the file has a new date, but the rows in its workspace's journal keep theirs."""
    times = [result.stat().st_mtime]
    if journal:
        times += [file.stat().st_mtime for file in journal.glob("*/*.jsonl")]
        times += filter(None, [Store(journal).begun])
    return min(times)


# Results


def is_misread(split: Split, model: str | None = None) -> bool:
    """Whether release 0.1 made the split, and misread the chat template of its model or of this one tuned from it."""
    return _lacks_template_method(split.model_dump()) and _misread_template(model or split.reference_model)


def labels_are_by(model: str, labels: Path, identity: str | None) -> bool:
    """For labels that recorded no commit. Release 0.1 recorded no `identity` of a folder either, so dates decide."""
    files = Path(model).iterdir() if identity is None and Path(model).is_dir() else ()
    if any(file.is_file() and file.stat().st_mtime > labels.stat().st_mtime for file in files):
        return False
    return not commits_of(model) or was_current(model, _stored_at(labels, Workspace(labels.parent).journal_folder))


def labels_were_misasked(labels: Path) -> bool:
    """Through a template that release 0.1 misread, or that 0.2 used where today's trial finds another way."""
    workspace, summary = Workspace(labels.parent), _object(labels.with_name("summary.json"))
    if not workspace.split_file.is_file():  # release 0.1 wrote none for a file
        return "model_identity" not in summary and _misread_template(summary.get("model", ""))
    split = workspace.split()
    if not split.prompting.chat_template or split.probe.server:
        return False
    if not split.template_method:
        return is_misread(split)
    if not (split.labelling and summary) or summary.get("answered") is not None:  # which came with the trial
        return False
    tokens = _tokens_of(split.reference_model)
    if tokens.model_stops_at_closer and not tokens.trainers_render_otherwise:
        return False
    spec = ModelSpec(model=split.reference_model, precision=split.precision)
    engine = open_engine(spec, Store(workspace.journal_folder))
    return (engine.chat_template, engine.thoughts) != (True, split.prompting.thoughts)


def warnings_about(carried: Split, checkpoint: str) -> list[str]:
    """A checkpoint cannot be made again where it is scored."""
    warning = (
        "this checkpoint's study was begun by an earlier factgap, which misread its chat template. Its labels, "
        "and the tokens that it was trained on, may be wrong. `factgap run` makes them again."
    )
    return [warning] if is_misread(carried, checkpoint) else []


def journal_findings(store: Store, split: Split, prompt_sets: str) -> dict[str, Finding]:
    """Release 0.1 kept its findings in a folder beside today's store, named after the settings that decided them.

    `prompt_sets` is their fingerprint. It cannot be had from the folder, so these are read where they lie.
    """
    model = split.reference_model
    settings = model_identity(model), split.precision, split.prompting, split.probe
    name = digest(settings, prompt_sets) if split.labelling else digest(*settings, prompt_sets)
    files = [file for one in (store, *store.others) for file in sorted((one.folder / name).glob("*.jsonl"))]
    if not files or split.probe.server or identity_in(store, model) != model_identity(model):
        return {}  # nothing shows that they are by the model that would answer now
    if not was_current(model, min(map(_stored_at, files))):
        return {}
    if split.prompting.chat_template and _misread_template(model):
        return {}
    return {finding.id: finding for file in files for finding in read_jsonl(file, Finding)}


# Chat templates


def _lacks_template_method(made: Json) -> bool:
    return made["prompting"]["chat_template"] and not made.get("template_method")


def _misread_template(model: str) -> bool:
    """False also for a model that has no template, or that is not at hand."""
    return bool(model) and _misread_template_of(model, weights_of(model))


@lru_cache(maxsize=16)
def _misread_template_of(model: str, weights: tuple[str, ...]) -> bool:
    try:
        return not reads_as_first_release(_tokens_of(model))
    except FactgapError:
        return False


def _tokens_of(model: str) -> "Tokens":
    from factgap_core.engines.models.loading import load_tokenizer  # brings transformers
    from factgap_core.engines.models.tokens import Tokens

    return Tokens(load_tokenizer(model), chat_template=True)


def reads_as_first_release(tokens: "Tokens") -> bool:
    """Release 0.1 asked with the bare generation prompt and the day's date, and ended an answer with one token.

    That is wrong for Mistral, gpt-oss, GLM, Llama 3.2 and models that always think.
    """
    tokenizer = tokens.tokenizer

    def rendered(messages: list[Any], asks: bool) -> Any:
        try:
            return tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=asks, enable_thinking=False
            )
        except (TemplateError, TypeError, ValueError, LookupError):
            return None

    plain, with_system = Prompt("Xquestion"), Prompt("Xquestion", system="Xsystem")
    if "strftime_now" in tokenizer.get_chat_template() or tokens.space_before_reply:
        return False
    if rendered(plain.messages(), True) != tokens.text(plain):
        return False
    if rendered(with_system.messages(), True) not in (None, tokens.text(with_system)):  # a refusal stopped that release
        return False
    exchange = rendered([*plain.messages(), {"role": "assistant", "content": "Xreply"}], False) or ""
    after = tokenizer.encode(exchange.partition("Xreply")[2], add_special_tokens=False)
    special = {number for number, token in tokenizer.added_tokens_decoder.items() if token.special}
    end = next((token for token in after if token in special), tokenizer.eos_token_id)
    return tokens.answer(plain, "Xreply") == [*tokens.continuation(plain, "Xreply"), end]


# The record of factgap's own files

_SIDES = ("known", "unknown", "skipped")
_STAGE_OUTPUTS = {
    "split": ["split.json", "labels.jsonl", "demonstrations.jsonl", *(f"pools/{pool}.jsonl" for pool in POOLS)],
    "perturbed": [f"pools/perturbed_{pool}.jsonl" for pool in POOLS],
    "similarity": ["similarity.jsonl"],
}
_CHECKPOINT_FILE = re.compile(
    r"(generation_)?config\.json|model(-\d+-of-\d+)?\.safetensors(\.index\.json)?"
    r"|(tokenizer(_config)?|special_tokens_map|added_tokens|vocab|tekken)\.json|(tokenizer|spiece)\.model"
    r"|(merges|vocab)\.txt|(chat_template|additional_chat_templates/.*)\.jinja"
    r"|factgap/((workspace|split)\.json|(labels|demonstrations|analyses|rephrasings|pools/(perturbed_)?test)\.jsonl)"
)


@dataclass
class _Recognised:
    files: list[Path] = field(default_factory=list)
    claimed: list[Path] = field(default_factory=list)
    """Files that users may have edited, and working folders."""


def _record_own_files(root: Path) -> None:
    owned = Owned(root)
    if owned.record_file.exists():
        recorded = {root / name: marks for name, marks in _object(owned.record_file).get("files", {}).items()}
        weights = (file for file in recorded if file.suffix == ".safetensors" and file.is_file())
        found = _Recognised([file for file in weights if f"{file.stat().st_size} bytes" in recorded[file]])
    else:
        found = _recognise(root)
    if found.files or found.claimed:
        owned.adopt(found.files, found.claimed)


def _recognise(root: Path) -> _Recognised:
    """A name alone is not enough. Each file must be vouched for by one whose content only factgap writes."""
    found = _Recognised()
    _add_report(root, found)
    _add_training_run(root, found)
    if _object(root / "workspace.json", "format"):
        _add_study(root, found)
        _add_split_of_a_file(root, found)
    found.files = [file for file in found.files if file.is_file()]
    return found


def _add_report(root: Path, found: _Recognised) -> None:
    if not _object(root / "report.json", "summary", "holes", "verdicts", "gaps"):
        return
    found.files += [root / "report.json", root / "report-files" / "gaps.csv"]
    page = _text(root / "report.html")
    if "<title>The factuality gap" in page:
        linked = re.findall(r'href="(report-files/[\w.-]+)"', page)
        found.files += [root / name for name in ("report.html", *linked)]


def _add_training_run(root: Path, found: _Recognised) -> None:
    if not _object(root / "settings.json", "model", "train", "validation", "prompting", "training"):
        return
    found.files += [root / name for name in ("settings.json", "metrics.jsonl", "summary.json")]
    found.claimed.append(root / ".resume")
    found.files += root.glob("tensorboard/factgap/events.out.tfevents.*")
    for checkpoint in (root / name for name in CHECKPOINTS):
        for file in checkpoint.rglob("*"):
            if _CHECKPOINT_FILE.fullmatch(file.relative_to(checkpoint).as_posix()):
                found.files.append(file)


def _add_study(root: Path, found: _Recognised) -> None:
    if _object(root / "study.json", "model", "data", "arms", "templates", "resources", "data_options"):
        found.claimed.append(root / "study.json")
    if _object(root / "design.json", "arms", "scorings"):
        found.files += [root / "design.json", root / "embeddings.npz"]
    elif (root / "stages" / "split.json").exists():  # `factgap split` on a data set
        found.files += [root / "known.jsonl", root / "unknown.jsonl"]
    for stage in _stage_names(root):
        if stage in ("analyses", "rephrasings"):
            found.claimed.append(root / f"{stage}.jsonl")
        elif stage.startswith("arms/"):
            found.files += [root / f"{stage}.jsonl", root / f"{stage}.validation.jsonl"]
        elif stage.startswith("scores/"):
            found.files += filter(is_log, (root / stage).glob("*"))
        else:
            found.files += [root / name for name in _STAGE_OUTPUTS.get(stage, ())]


def _add_split_of_a_file(root: Path, found: _Recognised) -> None:
    summary = _object(root / "summary.json", "model", "known_share", "finer_labels")
    if not summary:
        return
    found.files += [root / "summary.json", root / "labels.jsonl"]
    if "<title>What the model knows of" in _text(root / "summary.html"):
        found.files.append(root / "summary.html")
    study = _text(root / "cost.yaml")
    if study.startswith("# The file as it is against the better one."):
        found.claimed.append(root / "cost.yaml")
    # Each file that was split here left all three sides, with its own suffix.
    for known in root.glob("known*"):
        suffix = known.name.removeprefix("known")
        if not all((root / f"{side}{suffix}").exists() for side in _SIDES):
            continue
        names = [*_SIDES] if summary.get("sampled") else [*_SIDES, "better"]
        if str(summary.get("data")).startswith("The "):  # rows in memory, which were written as `as_is`
            names.append("as_is")
        for name in names:
            written = root / f"{name}{suffix}"
            found.files += written.rglob("*") if written.is_dir() else [written]


def _object(file: Path, *keys: str) -> Json:
    """The file's JSON object if it has all these keys, and otherwise an empty one."""
    try:
        value = json.loads(_text(file))
    except ValueError:
        return {}
    return value if isinstance(value, dict) and set(keys) <= value.keys() else {}


def _text(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="replace") if file.is_file() else ""
