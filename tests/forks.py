"""Processes that start at once, by forking from one that has done the slow imports."""

import multiprocessing

PATIENCE = 600
forks = multiprocessing.get_context("forkserver")
forks.set_forkserver_preload(
    [
        "factgap.study.preflight",
        "factgap.study.preparation",
        "factgap.study.runner",
        "factgap.study.scoring",
        "lm_eval.evaluator",
        "lm_eval_tasks.backend",
        "lm_eval_tasks.task",
        "matplotlib.figure",
        "peft",
        "tests.training.processes",
        "transformers.models.llama.modeling_llama",
    ]
)
