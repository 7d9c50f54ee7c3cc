"""Puts the same questions to the source and to each exported file, with the same prompt and the same grader."""

from collections.abc import Sequence
from pathlib import Path

from factgap.analysis.checks.defects import defect_of
from factgap.exporting.records import Compared
from factgap.training.export.prompt import ServedPrompt
from factgap.training.export.runtimes import Runtime
from factgap_core.engines.allocator import release_memory
from factgap_core.engines.interface import Reply, Request, Verbatim
from factgap_core.engines.opening import open_engine
from factgap_core.engines.specs import ModelSpec
from factgap_core.facts import Fact
from factgap_core.grader import Grader
from factgap_core.progress import progress_bar
from factgap_core.prompts import Limits, without_reasoning

_SPARE_TOKENS, _TOKENS_TO_THINK = 48, 1024


class Comparison:
    def __init__(self, source: Path, facts: Sequence[Fact], prompt: ServedPrompt, grader: Grader) -> None:
        """Asks the source, and frees its memory."""
        self._facts, self._prompt, self._grader = facts, prompt, grader
        self._conversations = [prompt.messages(fact) for fact in facts]
        may_think = not prompt.is_known and "think" in prompt.template
        longest = max(len(prompt.tokenizer.encode(fact.answer)) for fact in facts)
        self._room = longest + longest // 2 + (_TOKENS_TO_THINK if may_think else _SPARE_TOKENS)
        self._is_right: dict[tuple[int, str], bool] = {}
        self._of_source = self._replies_of(source, "Asking the source")

    def with_folder(self, folder: Path) -> tuple[Compared, ...]:
        return self._compared(self._replies_of(folder, "Asking the export"))

    def with_runtime(self, runtime: Runtime, precision: str) -> tuple[Compared, ...]:
        replies = []
        with progress_bar(f"Asking {precision} in {runtime.name}", len(self._facts), "prompt") as bar:
            for messages in self._conversations:
                replies.append(runtime.reply(messages, self._room))
                bar.update()
        return self._compared(replies)

    def _replies_of(self, folder: Path, description: str) -> list[Reply]:
        way = self._prompt.way
        spec = ModelSpec(model=str(folder.resolve()), chat_template=way.chat_template, thoughts=way.thoughts)
        requests = [Request(Verbatim(ids=self._prompt.ids(one)), Limits(self._room)) for one in self._conversations]
        replies = [reply for (reply,) in open_engine(spec).replies(requests, description)]
        release_memory()
        return replies

    def _compared(self, replies: Sequence[Reply]) -> tuple[Compared, ...]:
        before, after = ([without_reasoning(one.text).strip() for one in own] for own in (self._of_source, replies))
        self._grade([*enumerate(before), *enumerate(after)])
        compared = []
        for place, (fact, reply) in enumerate(zip(self._facts, replies, strict=True)):
            source, export = before[place], after[place]
            never_ends = reply.cut_off and not self._of_source[place].cut_off and len(export) > 2 * len(source)
            defect = None if defect_of(source, False, fact) else defect_of(export, never_ends, fact)
            compared.append(
                Compared(
                    question=fact.question,
                    source=source,
                    export=export,
                    source_is_right=self._is_right[place, source],
                    export_is_right=self._is_right[place, export],
                    fault=reply.error or defect,
                )
            )
        return tuple(compared)

    def _grade(self, replies: Sequence[tuple[int, str]]) -> None:
        """Each text once, since most are the same in every precision."""
        new = [reply for reply in dict.fromkeys(replies) if reply not in self._is_right]
        grades = self._grader.grade([text for _, text in new], [self._facts[place] for place, _ in new])
        self._is_right |= {reply: grade.verdict == "right" for reply, grade in zip(new, grades, strict=True)}
