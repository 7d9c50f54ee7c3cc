"""`make gpu-check` is for machines with no network, and is seldom run on one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_it_passes_with_nothing_downloaded(tmp_path):
    empty = {name: str(tmp_path / "empty") for name in ("HF_HOME", "HF_HUB_CACHE", "XDG_CACHE_HOME")}
    command = [sys.executable, Path(__file__).parents[1] / "benchmarks" / "gpu_check.py", "--out", tmp_path]
    ran = subprocess.run(command, env=os.environ | empty | {"OMP_NUM_THREADS": "1"}, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr[-2000:]
    assert "its check grades the adapter" in ran.stdout
