"""Prints the lowest version of each dependency that pyproject.toml allows, as constraints for `make test-lowest`.

Each bound is pinned exactly. So pip refuses a bound that is no release, or that another dependency's bound rules out.
"""

import re
import tomllib
from pathlib import Path

PYPROJECT = Path(__file__).parents[1] / "pyproject.toml"


def pinned(requirement: str) -> str:
    """`lm-eval[hf]>=0.4,<1` as `lm-eval==0.4`."""
    match = re.match(r"([\w.-]+)(?:\[.*?\])?[>=]=([\w.]+)", requirement)
    if match is None:
        raise SystemExit(f"{PYPROJECT}: {requirement} does not begin with a lower bound. Write it as NAME>=VERSION.")
    return f"{match[1]}=={match[2]}"


if __name__ == "__main__":
    project = tomllib.loads(PYPROJECT.read_text(encoding="utf-8"))["project"]
    # vLLM's extra is left out, since vLLM itself pins a much later torch.
    print(*map(pinned, [*project["dependencies"], *project["optional-dependencies"]["bitsandbytes"]]), sep="\n")
