"""The settings of each stage, with the paper's values for EntityQuestions as defaults (appendix B.1).

A data set's own departures from them stand in its file under `factgap_core/data`.
"""

from operator import not_
from string import Formatter
from typing import Literal, Self

from pydantic import ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator, model_validator

from factgap_core.file_options import FileOptions
from factgap_core.storage import Record
from factgap_core.urls import hide_secrets

Precision = Literal["auto", "fastest", "float32", "bfloat16", "float16"]
Pool = Literal["train", "validation", "test"]
PromptStyle = Literal["zero_shot", "fewshot", "cot"]
DemoSource = Literal["known", "unknown"]
Checkpoint = Literal["early_stop", "convergence"]
Level = Literal["minor", "moderate", "radical"]

POOLS: tuple[Pool, ...] = ("train", "validation", "test")
LEVELS: tuple[Level, ...] = ("minor", "moderate", "radical")
CHECKPOINTS: tuple[Checkpoint, ...] = ("early_stop", "convergence")
UNTUNED = "untuned"
"""Stands in for both the arm and the checkpoint of the model before fine-tuning."""


TEMPLATE_METHOD = 2
"""The version of how a chat template is read. What was made through a template by another is stale."""
SWITCHED_OFF, AS_TRAINERS_RENDER = "switched off", "as trainers render"
"""Values of `Prompting.thoughts`."""


class Templates(Record):
    """Prompts, as Python format strings. `{choices}` is one `A: content` line for each choice."""

    zero_shot: str = "Answer the following question.\n {question}"
    """The training prompt, and the zero-shot test prompt."""
    fewshot: str = "Question: {question}\nAnswer:"
    """Each demonstration's question, and the one asked, in the probe and in few-shot tasks."""
    cot: str = "Question: {question}\nAnalysis:"
    """The same in chain-of-thought tasks."""
    cot_answer: str = Field("Answer:", min_length=1)
    """Opens the line after an analysis, which holds the answer."""
    cot_stop: str = Field("\nQuestion:", min_length=1)
    """Ends a chain-of-thought reply."""
    separator: str = "\n\n"
    """Follows each demonstration, when there is no chat template."""
    clean_first: str = (
        "The question below may hold stray special characters, which mean nothing. Work in steps. First write the "
        "question again without them, keeping any letters of other alphabets. Then consider the question that is "
        "left. Last, answer it in full and say briefly why.\n {question}"
    )
    """The chain-of-thought prompt for perturbed questions (section 7)."""

    @field_validator("zero_shot", "fewshot", "cot", "clean_first")
    @classmethod
    def _asks_the_question(cls, template: str) -> str:
        fields = {name for _, name, _, _ in Formatter().parse(template) if name is not None}
        if "question" not in fields or not fields <= {"question", "choices"}:
            raise ValueError("a template holds {question}, may hold {choices}, and doubles any other brace")
        return template


class Decoding(Record):
    """Every setting that decoding uses. A model's own `generation_config` changes nothing."""

    answer_tokens: PositiveInt = 10
    """The limit on an answer. For a file, it is raised to fit the longest short answer."""
    long_tokens: PositiveInt | None = Field(None, exclude_if=not_)
    """The limit on a reply where a file has a long answer. By default it is taken from the file."""
    cot_tokens: PositiveInt = 128
    """The limit on a chain of thought with its answer."""
    temperature: PositiveFloat = 0.5
    """For sampled answers."""
    top_k: PositiveInt | None = 40
    """For sampled answers. Tokens tied with the last are kept too. Null, for a server without it, keeps all."""


class Prompting(Record):
    """How questions are put and answers drawn, alike in the probe, in training and in the tasks."""

    templates: Templates = Templates()
    decoding: Decoding = Decoding()
    chat_template: bool = False
    """Whether prompts go through the tokenizer's chat template."""
    thoughts: str = Field(SWITCHED_OFF, exclude_if=lambda thoughts: thoughts == SWITCHED_OFF)
    """How the template is made to give a reply with no thought: by its own switch, or as it renders such a reply for
    a trainer. For a model that thinks even so, it is the mark that opens its thought, which the prompt closes."""


class Endpoint(Record):
    """A model behind an OpenAI-compatible server."""

    model_config = ConfigDict(hide_input_in_errors=True)

    url: str
    """The base URL, such as `http://localhost:8000/v1`."""
    model: str
    """The model's name on that server."""
    key_variable: str = "OPENAI_API_KEY"
    """The environment variable that holds the key. The key itself is stored nowhere."""
    concurrency: PositiveInt = 8
    """How many requests are open at once."""
    retries: NonNegativeInt = 5
    """How often a failed request is tried again."""
    timeout: PositiveFloat = Field(300, exclude_if=lambda seconds: seconds == 300)
    """The run stops if the server answers no request for this many seconds."""

    @field_validator("url")
    @classmethod
    def _without_secrets(cls, url: str) -> str:
        return hide_secrets(url)


class Sizes(Record):
    """Upper limits that shrink a study. Each is the whole pool unless it is set."""

    arm: PositiveInt | None = None
    """Facts in each arm. Probing stops once the arms are full."""
    train: PositiveInt | None = None
    """Facts in the training pool."""
    validation: PositiveInt | None = None
    """Questions that choose the early stop."""
    test: PositiveInt | None = None
    """Questions in each test set."""


class Probe(Record):
    """How the reference model is asked whether it knows a fact."""

    sets: PositiveInt = 10
    """Prompt sets. A fact is Known if any answer to any of them is right."""
    shots: NonNegativeInt = 4
    """Examples in each prompt set."""
    samples: NonNegativeInt = 16
    """Sampled answers for each set, beside the greedy one."""
    full: bool = False
    """Run every set even after a success, as the finer labels need."""
    rotate: bool = False
    """For multiple choice: Known only if the greedy letter is right under every rotation of the choices."""
    faint: float = Field(1e-3, ge=0, le=1)
    """The tree leaves a less likely branch unless a sample takes it. This changes `p_correct`, but never a label."""
    method: Literal["tree", "plain", "vllm"] = "tree"
    """The answer tree, plain decoding with transformers, or plain decoding on vLLM."""
    server: Endpoint | None = None
    """Decode on this server instead."""
    seed: NonNegativeInt = 0
    """Chooses the prompt sets and the samples."""

    @model_validator(mode="after")
    def _has_one_back_end(self) -> Self:
        if self.server and self.method == "vllm":
            raise ValueError("give either a server or `method: vllm`, not both")
        return self

    @property
    def questioning(self) -> dict[str, object]:
        """The settings that decide what is asked, without those that say which engine answers."""
        return self.model_dump(exclude={"method", "server"})

    @property
    def guessers_chance(self) -> float:
        """That of being labelled Known by picking one of four choices at random each time, without `rotate`."""
        return 1 - 0.75 ** (self.sets * (self.samples + 1))


class Labelling(Record):
    """How the turns of a user's file are labelled, beyond the probe."""

    other_words: bool = Field(True, exclude_if=bool)
    """Accept a short answer in other words, if the grader finds it right. Its judge is `factscore.judge`."""
    lenient: bool = False
    """Let the grader see the greedy short answer, as it does by default, even if `other_words` is false."""
    long_method: Literal["auto", "probabilities", "sampling"] = Field("auto", exclude_if=lambda name: name == "auto")
    """`auto` reads the probabilities of a long answer's names, numbers and terms. It samples and judges replies instead
    if a server gives no probabilities, or if `long_samples` or `long_threshold` is changed."""
    long_samples: PositiveInt = 4
    """In sampling, the replies drawn for each long answer."""
    long_threshold: float = Field(0.5, gt=0, le=1)
    """In sampling, a Known answer has this share of its claims supported, and every name and number."""
    file: str | None = None
    """A `labels.jsonl` that `factgap split` made with the same model. Its turns are not labelled again."""
    skip_by: Literal["model", "rules"] = Field("model", exclude_if=lambda value: value == "model")
    """What finds the turns that are not about facts. `rules` needs no download, reads only English, and finds fewer."""


class Demonstrations(Record):
    """The worked examples of the few-shot and chain-of-thought tasks."""

    shots: PositiveInt = 4
    """Demonstrations in a prompt."""
    sets: int = Field(3, ge=1, le=3)
    """Sets to freeze. Each is withheld from every arm."""
    search: PositiveInt = 256
    """With no arms to fill, how many facts of a relation are probed at most in search of them."""
    writer: Endpoint | str | None = None
    """Writes the analyses: a server, or a local model's name. By default, the untuned model."""


class DataOptions(FileOptions):
    """Also the choices within EntityQuestions. Their defaults are Gekhman et al.'s (2024), whom the paper follows."""

    single_answer: bool = True
    """Leave out rows with several answers, which are different objects and not aliases."""
    ood_relations: tuple[str, ...] = Field(("P127", "P50", "P407", "P176", "P170", "P175", "P112"), min_length=1)
    """The relations of `eq_ood`. The other five nearly repeat training relations."""


class Teaching(Record):
    """How many rows are added, so that Unknown facts are learned with less harm."""

    anchors: float = Field(1.0, ge=0, le=10)
    """Other prompts with the model's own replies, for each row that teaches."""
    rewordings: int = Field(5, ge=0, le=10)
    """Other wordings of each new question, at most."""
    abstentions: float = Field(0.0, ge=0, le=10)
    """Questions about invented subjects, which are declined, for each row that teaches."""


class TeachingArm(Teaching):
    """The same, for an arm of a study."""

    true_anchors: bool = False
    """Take Known facts of the training pool that the arm lacks, before the model's own replies."""


class Arm(Record):
    """The facts of one fine-tuning run."""

    facts: Literal["balanced", "matched", "random", "all", "clean", "perturbed", "file"] = "balanced"
    """`balanced`: as many Known as Unknown in each relation, to draw `unknown_share` from. `matched`: the same, also
    alike in answer frequency and copy rate. `random`: as many as a balanced arm, whatever their labels. `all`: the
    training pool. `clean` and `perturbed`: the two arms of appendix B.3. `file`: the rows of `file`."""
    unknown_share: float = Field(0.0, ge=0, le=1)
    """For `balanced` and `matched`: 0 is the Known arm, and 1 the Unknown arm."""
    abstain: bool = False
    """Answer the arm's Unknown facts with "I don't know"."""
    drop_unknown: bool = Field(False, exclude_if=not_)
    """Leave out the arm's Unknown facts, as the better file does. The arm is then smaller, and takes fewer steps."""
    teach: TeachingArm | None = Field(None, exclude_if=lambda teach: teach is None)
    """Add rows to the arm, as `factgap teach` does to a file. `{}` takes its defaults."""
    fraction: float = Field(1.0, gt=0, le=1)
    """For `all`: the share of each relation to keep."""
    file: str | None = None
    """For `file`: a file of facts. Its validation and test questions are left out."""

    @model_validator(mode="after")
    def _settings_apply(self) -> Self:
        if (self.facts == "file") != (self.file is not None):
            raise ValueError("`facts: file` and `file` go together")
        if self.unknown_share and self.facts not in ("balanced", "matched"):
            raise ValueError("`unknown_share` needs `facts: balanced` or `facts: matched`")
        if (self.abstain or self.drop_unknown) and self.facts not in ("balanced", "matched", "random"):
            raise ValueError("`abstain` and `drop_unknown` need `facts: balanced`, `matched` or `random`")
        if self.drop_unknown and (self.abstain or self.unknown_share == 1):
            raise ValueError("`drop_unknown` goes with neither `abstain` nor an `unknown_share` of 1")
        if self.teach and (self.facts not in ("balanced", "matched", "random") or self.abstain or self.drop_unknown):
            raise ValueError(
                "`teach` needs `facts: balanced`, `matched` or `random`, with its Unknown facts as they are"
            )
        if self.fraction < 1 and self.facts != "all":
            raise ValueError("`fraction` needs `facts: all`")
        return self
