"""`--model factgap` against the stock `hf` back end, through lm-eval: `python benchmarks/evaluate.py --json`.

Both score `eq_id_fewshot` and `eq_id_cot` with the shipped demonstrations, and take turns in five rounds of other
questions. `hf` gets the best of some batch sizes, and is timed on the first questions of each round, which are in a
random order. Loading the model and the tasks is not timed.
"""

from lm_eval import evaluator
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager
from measuring import Work, fastest, measured, options, show, speed_up

from factgap_core.engines.models.loading import load_model, load_tokenizer
from lm_eval_tasks import TASKS
from lm_eval_tasks.backend import FactgapLM

NAMES = ["eq_id_fewshot", "eq_id_cot"]
ROUNDS = 5


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--questions", type=int, default=48, help="of each task, in each round")
    parser.add_argument("--peer-questions", type=int, default=8)
    arguments = parser.parse_args()
    model, tokenizer = load_model(arguments.model, arguments.precision), load_tokenizer(arguments.model)
    manager = TaskManager(include_path=TASKS, include_defaults=False, metadata={"pretrained": arguments.model})
    tasks = manager.load(NAMES)

    def replies(back_end: type[HFLM], batch_size: int, start: int, count: int) -> dict[tuple[str, str], str]:
        lm = back_end(model, tokenizer=tokenizer, batch_size=batch_size)
        chosen = {name: list(range(start, start + count)) for name in NAMES}
        samples = evaluator.evaluate(lm, tasks, samples=chosen, bootstrap_iters=0)["samples"]
        return {(name, row["doc_hash"]): row["resps"][0][0] for name in NAMES for row in samples[name]}

    replies(FactgapLM, 1, 0, 1)  # warm-up
    sizes = (32, 128) if model.device.type == "cuda" else (4, 8)
    size, tried = fastest(sizes, lambda size: replies(HFLM, size, 0, max(sizes)))
    few, many = max(arguments.peer_questions, size), max(arguments.questions, size)
    ours, theirs, plain, fast, ratios = Work(), Work(), {}, {}, []
    for start in range(0, ROUNDS * many, many):
        our_start, their_start = ours.seconds, theirs.seconds
        with measured(model, theirs):
            plain |= replies(HFLM, size, start, few)
        with measured(model, ours):
            fast |= replies(FactgapLM, size, start, many)
        ratios.append((theirs.seconds - their_start) / few / ((ours.seconds - our_start) / many))
    result = speed_up(ratios) | {
        "factgap": {"questions": len(fast), "seconds": round(ours.seconds, 1), "tokens": ours.tokens},
        "hf": {"questions": len(plain), "seconds": round(theirs.seconds, 1), "tokens": theirs.tokens},
        "trial_seconds_by_batch_size": tried,
        "same_replies": f"{sum(fast[key] == reply for key, reply in plain.items())} of {len(plain)}",
    }
    show(arguments, result, ours, model.dtype, model.device)


if __name__ == "__main__":
    main()
