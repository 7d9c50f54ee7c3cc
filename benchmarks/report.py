"""The time and memory of a report on 100,000 scored answers, in a fresh process.

python benchmarks/report.py [--json]
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.analysis.workspaces import make_workspace

QUESTIONS = 2000
TASKS = ("eq_id", "eq_id_fewshot", "eq_id_cot", "eq_ood", "pop_ood", "mmlu_ood")
BUILD = "import sys, pathlib, factgap.analysis.report as r; r.build_report(pathlib.Path(sys.argv[1]))"


def measure() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        # Real logs repeat each prompt, which is most of their bulk.
        prompt = {"arguments": {"gen_args_0": {"arg_0": "Question: ...\nAnalysis: ...\nAnswer: ...\n\n" * 35}}}
        workspace = make_workspace(Path(folder), n=QUESTIONS, tasks=TASKS, seeds=(0, 1), family="eq", logged=prompt)
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", BUILD, folder], check=True)
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        return {
            "answers": QUESTIONS * len(workspace.design().scorings),
            "seconds": round(time.perf_counter() - start, 1),
            "cpu_seconds": round(used.ru_utime + used.ru_stime, 1),
            "peak_mib": round(used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)),
            "page_mib": round((Path(folder) / "report.html").stat().st_size / 2**20, 1),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    as_json, results = parser.parse_args().json, measure()
    print(json.dumps(results) if as_json else "\n".join(f"{name}: {value:,}" for name, value in results.items()))


if __name__ == "__main__":
    main()
