"""Starts llama.cpp, Ollama or vLLM on a loopback port, serving one model in float32. Each yields its base URL."""

import os
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from peers.llama_cpp import BENCH

LLAMA_SERVER = BENCH / "llama.cpp/bin/llama-server"
COMPILED_LLAMA_SERVER = BENCH / "native/bin/llama-server"
NAME = "served"
CONTEXT = 2048
THREADS = os.environ.get("OMP_NUM_THREADS", str(os.cpu_count()))


@contextmanager
def llama_cpp(gguf: Path, *flags: object, program: Path = LLAMA_SERVER) -> Iterator[str]:
    port = _free_port()
    command = [program, "--model", gguf, "--host", "127.0.0.1", "--port", port, "--threads", THREADS]
    with _running([*command, *(flags or ("--ctx-size", CONTEXT))], port, gguf.with_name("llama.log")) as url:
        yield url


@contextmanager
def ollama(gguf: Path, system: str | None) -> Iterator[str]:
    """Ollama has templates of its own, so it has to be told the `system` prompt that the model's template adds."""
    port, program, folder = _free_port(), BENCH / "ollama/bin/ollama", gguf.parent
    environment = {"OLLAMA_HOST": f"127.0.0.1:{port}", "HOME": str(folder), "OLLAMA_NO_CLOUD": "1"}
    lines = [f"FROM {gguf}", f"PARAMETER num_ctx {CONTEXT}", f"PARAMETER num_thread {THREADS}"]
    (folder / "Modelfile").write_text("\n".join([*lines, f"SYSTEM {system}"] if system else lines))
    with _running([program, "serve"], port, folder / "ollama.log", environment) as url:
        create = [program, "create", NAME, "--file", folder / "Modelfile"]
        subprocess.run(create, env=os.environ | environment, check=True, capture_output=True)
        yield url


@contextmanager
def vllm(model: str, folder: Path) -> Iterator[str]:
    port = _free_port()
    command = [Path(sys.executable).with_name("vllm"), "serve", model, "--served-model-name", NAME]
    command += ["--host", "127.0.0.1", "--port", port, "--dtype", "float32", "--max-model-len", CONTEXT]
    command += ["--enforce-eager", "--no-enable-chunked-prefill"]  # its CPU engine fails on seeds without the second
    with _running(command, port, folder / "vllm.log", {"VLLM_NO_USAGE_STATS": "1"}) as url:
        yield url


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def _running(command: list, port: int, log: Path, environment: dict[str, str] | None = None) -> Iterator[str]:
    url = f"http://127.0.0.1:{port}/v1"
    with log.open("w") as file:
        process = subprocess.Popen(
            list(map(str, command)), stdout=file, stderr=file, env=os.environ | (environment or {})
        )
    try:
        while not _answers(url):
            if process.poll() is not None:
                raise SystemExit(f"{command[0]} stopped:\n{log.read_text()[-2000:]}")
            time.sleep(0.5)
        yield url
    finally:
        process.terminate()
        process.wait()


def _answers(url: str) -> bool:
    try:
        urllib.request.urlopen(f"{url}/models", timeout=5).close()
    except OSError:
        return False
    return True
