"""Takes out of an export what belongs to the machine that made it: paths, servers' addresses and names of keys.

Of the carried workspace, only what is listed here is kept, so a new setting stays private until it is added. Questions,
prompts and the chat template are never changed, since the model's answers depend on them.
"""

import json
import re
from pathlib import Path, PureWindowsPath
from typing import Any

from factgap_core.data import SOURCES
from factgap_core.facts import Finding
from factgap_core.progress import log
from factgap_core.protocol import DataOptions
from factgap_core.storage import write_json, write_jsonl
from factgap_core.workspace import Split, Workspace

_SPLIT_FIELDS = {"family", "prompting", "precision", "sizes", "shots_from_asked", "credit", "template_method"}
_DATA_OPTIONS = {"single_answer", "ood_relations"}
_FINDING_FIELDS = {
    *("id", "question", "label", "relation", "finer_label", "factscore", "claims_supported"),
    *("p_correct", "p_unexplored", "sets_run", "greedy_correct", "samples_correct"),
}

_LOCATION = re.compile(r"""\w://|(^|[\s='"])(~|\.{0,2}|[A-Za-z]:|\\)[/\\][\w.]""")
_KEY_OF_A_LOCATION = re.compile(r"(path|file|dir|url)s?$")
_KEYS_NEVER_KEPT = {"auto_map", "token", "use_auth_token", "hf_token"}
_KEY_OF_PROMPT_TEXT = re.compile(r"_tokens?(_decoder)?$|template$")


def is_hub_id(model: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+(@[\w./-]+)?", model)) and not Path(model).exists()


def public_name(model: str) -> str:
    """A model's id on the Hub, or the name of its folder without the path to it."""
    if is_hub_id(model):
        return model
    return "a private model" if "://" in model else PureWindowsPath(model).name  # which splits at either slash


def is_published(split: Split) -> bool:
    """Whether the facts are a published data set's. A user's folder may be called `cities` too, but has no credit."""
    return split.data in SOURCES and split.credit is not None


def clean_configs(folder: Path) -> None:
    """transformers hands on every key of a model's and a tokenizer's config, whichever tool once wrote it."""
    for file in [folder / "config.json", folder / "tokenizer_config.json", *folder.glob("*processor_config.json")]:
        write_json(file, _without_locations(json.loads(file.read_bytes())))


def _without_locations(config: Any) -> Any:
    if isinstance(config, list):
        return [_without_locations(item) for item in config]
    if not isinstance(config, dict):
        return config
    kept = {}
    for key, value in config.items():
        if key in _KEYS_NEVER_KEPT:
            continue
        if _KEY_OF_PROMPT_TEXT.search(key):  # a token may well look like a path
            kept[key] = value
        elif not _is_location(key, value):
            kept[key] = _without_locations(value)
    return kept


def _is_location(key: str, value: Any) -> bool:
    if isinstance(value, list):
        return any(_is_location(key, item) for item in value)
    return isinstance(value, str) and bool(_KEY_OF_A_LOCATION.search(key) or _LOCATION.search(value))


def write_public_workspace(carried: Workspace, folder: Path) -> None:
    """What the tasks need of a checkpoint's workspace. Other files that lie in it stay behind."""
    carried.write_carried(folder)
    copy = Workspace(folder)
    write_json(copy.split_file, _public_split(carried.split()))
    findings = [Finding(**row.model_dump(include=_FINDING_FIELDS)) for row in copy.findings().values()]
    write_jsonl(copy.labels_file, findings)
    for file, rows in (
        (copy.analyses_file, carried.analyses().values()),
        (copy.rephrasings_file, carried.rephrasings()),
    ):
        if file.exists():
            write_jsonl(file, (row.model_copy(update={"writer": public_name(row.writer)}) for row in rows))


def _public_split(split: Split) -> Split:
    factscore = split.factscore or {}
    private = [name for name, value in factscore.items() if not _is_public_setting(name, value)]
    left_out = [*private, "threshold"] if "judge" in private else private  # a threshold suits one judge
    caveat = split.caveat
    if private and (split.traits.uses_factscore or split.prompting.decoding.long_tokens):
        change = (
            f"The study's own FActScore settings ({', '.join(private)}) are private, and not exported. The defaults "
            "stand in, so scores differ from the study's unless lm_eval's --metadata names its settings as `factscore`."
        )
        log.warning(change)
        caveat = f"{caveat} {change}" if caveat else change
    if split.departures:  # their own words may name the server
        caveat = f"{caveat or ''} The labels came from a server that could not ask just as the protocol does.".strip()
    return Split(
        **split.model_dump(include=_SPLIT_FIELDS),
        reference_model=public_name(split.reference_model),
        data=split.data if is_published(split) else "a private file",
        probe=split.probe.model_copy(update={"server": None}),
        data_options=DataOptions(**split.data_options.model_dump(include=_DATA_OPTIONS)),
        factscore=split.factscore and {name: value for name, value in factscore.items() if name not in left_out},
        labelling=split.labelling and split.labelling.model_copy(update={"file": None}),
        caveat=caveat,
    )


def _is_public_setting(name: str, value: Any) -> bool:
    """A number, a plain word such as `bm25`, or a model on the Hub. A server is a dict."""
    if not isinstance(value, str):
        return value is None or isinstance(value, int | float)
    return value == "wikipedia" if name == "knowledge" else value.isalnum() or is_hub_id(value)
