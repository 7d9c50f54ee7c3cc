"""Makes the stock `lm_eval` find factgap's tasks and back end. Set FACTGAP_NO_HOOK=1 to turn it off.

lm-eval 0.4.13 has no plug-ins, so `factgap_hook.pth` imports this file whenever Python starts. It does nothing until
the harness itself is imported, and a failure here is a warning, never an error. The wheel installs both files at the
top of site-packages, where a folder in the working directory cannot hide them.
"""

import os
import sys

TYPE_CHECKING = False  # importing typing would slow every start of Python
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any


def _add_tasks(tasks: "Any") -> None:
    """Put our folder first on every default TaskManager's `include_path`, so that the user's own tasks win."""
    import functools
    import inspect

    if any(hasattr(module, "discover_plugin_task_paths") for module in (tasks, tasks.manager)):
        return  # this harness reads our entry point
    import lm_eval_tasks

    original = tasks.TaskManager.__init__
    signature = inspect.signature(original)
    if not {"include_path", "include_defaults"} <= signature.parameters.keys():
        raise TypeError("this release's TaskManager takes other arguments")

    @functools.wraps(original)
    def with_our_tasks(*args: "Any", **kwargs: "Any") -> None:
        call = signature.bind(*args, **kwargs)
        if call.arguments.get("include_defaults", True):
            given = call.arguments.get("include_path") or []
            paths = list(given) if isinstance(given, list | tuple) else [given]
            if not any(os.path.realpath(path) == str(lm_eval_tasks.TASKS) for path in paths):
                call.arguments["include_path"] = [str(lm_eval_tasks.TASKS), *paths]
        original(*call.args, **call.kwargs)

    tasks.TaskManager.__init__ = with_our_tasks


def _add_back_ends(models: "Any") -> None:
    """Runs after the built-in back ends are registered, since they load only into an empty registry."""
    from lm_eval.api.registry import model_registry

    model_registry.register("factgap", target="lm_eval_tasks.backend:FactgapLM")
    model_registry.register("factgap-server", target="lm_eval_tasks.server_backend:ServerLM")


def _hide_secrets(model: object, arguments: "Any") -> "Any":
    """The harness prints a back end's arguments, and writes them into its logs."""
    if model != "factgap-server" or not arguments:
        return arguments
    from lm_eval_tasks.server_backend import without_secrets

    return without_secrets(arguments)


def _guard_command_line(config: "Any") -> None:
    original = config.EvaluatorConfig._configure

    def configure(self: "Any") -> "Any":
        self.model_args = _hide_secrets(self.model, self.model_args)
        return original(self)

    config.EvaluatorConfig._configure = configure


def _guard_python_api(evaluator: "Any") -> None:
    import functools

    original = evaluator.simple_evaluate

    @functools.wraps(original)
    def simple_evaluate(*args: "Any", **kwargs: "Any") -> "Any":
        if "model_args" in kwargs:  # the harness has deprecated giving it by position
            kwargs["model_args"] = _hide_secrets(args[0] if args else kwargs.get("model"), kwargs["model_args"])
        return original(*args, **kwargs)

    evaluator.simple_evaluate = simple_evaluate


class _Finder:
    def __init__(self) -> None:
        self.waiting = {
            "lm_eval.tasks": _add_tasks,
            "lm_eval.models": _add_back_ends,
            "lm_eval.config.evaluate_config": _guard_command_line,
            "lm_eval.evaluator": _guard_python_api,
        }
        self.busy = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if self.busy or name not in self.waiting:
            return None
        import importlib.util

        self.busy = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.busy = False
        loader: Any = spec and spec.loader
        if not hasattr(loader, "exec_module"):
            return None
        execute = loader.exec_module

        def execute_and_extend(module: "Any") -> None:
            execute(module)
            try:
                if extend := self.waiting.pop(module.__name__, None):
                    extend(module)
            except Exception as error:
                print(
                    f"factgap could not extend {name}: {error}. If the working directory has a folder named "
                    "lm_eval_tasks, set PYTHONSAFEPATH=1. Otherwise pass --include_path $(factgap tasks --path).",
                    file=sys.stderr,
                )

        loader.exec_module = execute_and_extend
        return spec


if os.environ.get("FACTGAP_NO_HOOK", "0") in ("", "0"):
    sys.meta_path.insert(0, _Finder())
