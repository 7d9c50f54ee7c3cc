"""Ollama and llama.cpp, each started for one job on a free loopback port, with a folder of its own.

Neither touches a server or a model that the user has. They are asked as any client would ask them, with no setting but
a token limit, since what is tested is how the export behaves by default.
"""

import os
import re
import shlex
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import requests
import torch

from factgap.training.export.prompt import ServedPrompt
from factgap_core.engines.interface import Reply
from factgap_core.errors import FactgapError
from factgap_core.prompts import Message
from factgap_core.storage import duplicate

_NAME = "export"
_CONTEXT = 4096
_SECONDS_TO_WAIT = 900
"""For a model to load, or for one reply."""
_MOST_LINES = 6
_SPEAKS_OF_A_FAULT = re.compile(r"error|assert|not supported", re.IGNORECASE)
_TERMINAL_CODES = re.compile(r"\x1b\[[?\d;]*[A-Za-z]")


class RuntimeFailed(FactgapError):
    def __init__(self, program: str, said: str) -> None:
        lines = [line.strip() for line in _TERMINAL_CODES.sub("\n", said).splitlines() if line.strip()]
        telling = [line for line in lines if _SPEAKS_OF_A_FAULT.search(line)][:_MOST_LINES] or lines[-_MOST_LINES:]
        super().__init__(
            "\n".join([f"{program} failed on this model, and said:", *telling]),
            "A newer release may know the model. If Ollama and llama.cpp share a conda environment, Ollama crashes: "
            "give each its own.",
        )


def run(command: Sequence[str | Path], environment: Mapping[str, str] | None = None) -> None:
    words = list(map(str, command))
    done = subprocess.run(
        words, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", errors="replace"
    )
    if done.returncode:
        raise RuntimeFailed(shlex.join(Path(word).name for word in words[:2]), done.stdout)


class Runtime(ABC):
    name: str

    def __init__(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        self._session = requests.Session()
        self._session.trust_env = False  # or a proxy would be sent the user's questions

    @abstractmethod
    def _chat(self, messages: Sequence[Message], most_tokens: int) -> Reply: ...

    @abstractmethod
    def _is_ready(self) -> bool: ...

    @abstractmethod
    def reads_as_trained(self, messages: Sequence[Message], prompt: ServedPrompt) -> bool: ...

    def reply(self, messages: Sequence[Message], most_tokens: int) -> Reply:
        try:
            return self._chat(messages, most_tokens)
        except RuntimeFailed as failure:  # as llama.cpp does on a reply that is not UTF-8
            return Reply("", "failed", failure.cause)

    def post(self, path: str, **body: Any) -> Any:
        try:
            answer = self._session.post(f"http://127.0.0.1:{self.port}{path}", json=body, timeout=_SECONDS_TO_WAIT)
        except requests.RequestException as error:
            raise RuntimeFailed(self.name, str(error)) from None
        if not answer.ok:
            raise RuntimeFailed(self.name, answer.text)
        return answer.json()

    @contextmanager
    def _running(self, command: Sequence[object], environment: Mapping[str, str], log: Path) -> Iterator[None]:
        with log.open("wb") as file:
            process = subprocess.Popen(
                list(map(str, command)), env=environment, stdin=subprocess.DEVNULL, stdout=file, stderr=file
            )
        try:
            deadline = time.monotonic() + _SECONDS_TO_WAIT
            while process.poll() is None and time.monotonic() < deadline and not self._is_ready():
                time.sleep(0.1)
            if process.poll() is not None or not self._is_ready():
                raise RuntimeFailed(self.name, log.read_text(encoding="utf-8", errors="replace"))
            yield
        finally:
            process.terminate()
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                process.kill()


class Ollama(Runtime):
    name = "Ollama"
    _environment: dict[str, str]

    @classmethod
    @contextmanager
    def started(cls, scratch: Path) -> Iterator["Ollama"]:
        """With no model. It keeps its key under HOME, and converts under TMPDIR, which is often too small."""
        self = cls()
        with TemporaryDirectory(dir=scratch) as home:
            self._environment = {key: value for key, value in os.environ.items() if key != "OLLAMA_AUTH"} | {
                "OLLAMA_HOST": f"127.0.0.1:{self.port}",
                "OLLAMA_MODELS": str(Path(home, "models")),
                "OLLAMA_NO_CLOUD": "1",
                **dict.fromkeys(("HOME", "USERPROFILE", "TMPDIR"), home),
            }
            with self._running(["ollama", "serve"], self._environment, Path(home, "log")):
                yield self

    def _is_ready(self) -> bool:
        try:
            return self._session.get(f"http://127.0.0.1:{self.port}/v1/models", timeout=5).ok
        except requests.RequestException:
            return False

    def create(self, modelfile: Path, quantize: str | None = None) -> None:
        run(["ollama", "create", _NAME, "-f", modelfile, *(["-q", quantize] if quantize else [])], self._environment)

    def save_weights(self, file: Path) -> None:
        """Ollama stores a model that it has converted or quantised as a GGUF file."""
        lines = self.post("/api/show", model=_NAME)["modelfile"].splitlines()
        duplicate(Path(next(line for line in lines if line.startswith("FROM ")).removeprefix("FROM ")), file)

    def _chat(self, messages: Sequence[Message], most_tokens: int) -> Reply:
        answer = self._send(messages, most_tokens)
        return Reply(answer["message"]["content"], "length" if answer.get("done_reason") == "length" else "stop")

    def reads_as_trained(self, messages: Sequence[Message], prompt: ServedPrompt) -> bool:
        """Ollama shows a prompt's text and counts its tokens, but does not show them."""
        text = self._send(messages, 1, _debug_render_only=True).get("_debug_info", {}).get("rendered_template")
        is_same_text = text is None or text == prompt.text(messages).removeprefix(prompt.added_bos)
        return is_same_text and self._send(messages, 1).get("prompt_eval_count") == len(prompt.ids(messages))

    def _send(self, messages: Sequence[Message], most_tokens: int, **more: bool) -> Any:
        # Left to itself, it starts a thread for each core, even those that this process may not use.
        options = {"num_predict": most_tokens, "num_ctx": _CONTEXT, "num_thread": torch.get_num_threads()}
        return self.post("/api/chat", model=_NAME, messages=messages, options=options, stream=False, **more)


class LlamaCpp(Runtime):
    name = "llama.cpp"

    @classmethod
    @contextmanager
    def serving(cls, weights: Path, scratch: Path) -> Iterator["LlamaCpp"]:
        self = cls()
        command = ["llama-server", "--model", weights, "--host", "127.0.0.1", "--port", self.port, "--jinja"]
        command += ["--ctx-size", _CONTEXT, "--parallel", 1, "--threads", torch.get_num_threads()]
        environment = {key: value for key, value in os.environ.items() if not key.startswith("LLAMA_")}
        with self._running(command, environment, scratch / "llama-server.log"):
            yield self

    def _is_ready(self) -> bool:
        """It lists its model before that has loaded."""
        try:
            return bool(self.post("/tokenize", content="a"))
        except RuntimeFailed:
            return False

    def _chat(self, messages: Sequence[Message], most_tokens: int) -> Reply:
        (choice,) = self.post("/v1/chat/completions", messages=messages, max_tokens=most_tokens)["choices"]
        text = choice["message"].get("content") or ""
        return Reply(text, "length" if choice["finish_reason"] == "length" else "stop")

    def reads_as_trained(self, messages: Sequence[Message], prompt: ServedPrompt) -> bool:
        text = self.post("/apply-template", messages=messages)["prompt"]
        return self.post("/tokenize", content=text, add_special=True)["tokens"] == prompt.ids(messages)
