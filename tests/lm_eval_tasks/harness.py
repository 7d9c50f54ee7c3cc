"""Running the stock harness in this process."""

import itertools

from lm_eval import simple_evaluate
from lm_eval.api.model import LM
from lm_eval.tasks import TaskManager

from factgap_core.facts import Finding
from factgap_core.prompts import Limits
from factgap_core.protocol import Probe, Prompting
from factgap_core.storage import write_json, write_jsonl
from factgap_core.workspace import DemonstrationList, Split, Workspace
from lm_eval_tasks import TASKS


class Scripted(LM):
    """Replies with `reply(prompt)`, and likes the letter B best."""

    tokenizer_name = "scripted"

    def __init__(self, reply=lambda prompt: ""):
        super().__init__()
        self.reply = reply

    def generate_until(self, requests):
        return [self.reply(request.args[0]) for request in requests]

    def loglikelihood(self, requests):
        return [(-1.0 if request.args[1] == " B" else -2.0, False) for request in requests]

    def loglikelihood_rolling(self, requests):
        raise NotImplementedError


class Limited(Scripted):
    """Writes `reply(prompt, doc)` as a real back end would, up to the stop strings and the token limit.

    Each byte is a token, which leaves less room than any real tokenizer does. It likes the right letter best.
    """

    def generate_until(self, requests):
        replies = []
        for request in requests:
            prompt, settings = request.args
            text = self.reply(prompt, request.doc).encode()[: settings["max_gen_toks"]].decode(errors="replace")
            replies.append(Limits(0, tuple(settings["until"])).cut(text))
        return replies

    def loglikelihood(self, requests):
        return [(-1.0 - (request.args[1][-1] != request.doc["answers"][0][0]), False) for request in requests]


def write_workspace(root, family, facts, prompting=None):
    """A split of `facts`, made without a model and with no analyses. Every second test fact is Known."""
    workspace, (shown, *test) = Workspace.create(root), facts
    settings = {"prompting": prompting or Prompting(), "probe": Probe(), "precision": "float32"}
    write_json(workspace.split_file, Split(reference_model=f"of-{family}", data=family, family=family, **settings))
    write_jsonl(workspace.pool_file("test"), test)
    labels = zip(test, itertools.cycle(["known", "unknown"]))
    write_jsonl(workspace.labels_file, [Finding(id=f.id, question=f.question, label=label) for f, label in labels])
    write_jsonl(workspace.demonstrations_file, [DemonstrationList(source="known", set=1, relation=None, facts=[shown])])
    return str(root)


def manager(**metadata):
    return TaskManager(include_path=TASKS, include_defaults=False, metadata=metadata)


def evaluated(model, tasks, metadata, **options):
    from unittest.mock import patch

    with patch("lm_eval.evaluator.add_env_info"):  # which lists the installed packages, slowly
        return simple_evaluate(model=model, tasks=tasks, task_manager=manager(**metadata), **options)


def prompts(results, task):
    return [sample["arguments"][0][0] for sample in results["samples"][task]]
