"""The base of every object in a request's body, and the fields that several protocols share."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, GetCoreSchemaHandler
from pydantic_core import CoreSchema

from ktransformers.chat.request import ANY_OBJECT, Schema, Tool
from ktransformers.errors import RequestError
from ktransformers.frontend.params import MAX_LOGPROBS, SamplingParams
from ktransformers.server.http.errors import known_as

RANDOM_SEED = NO_LIMIT = -1  # as for llama.cpp and Ollama

TopLogprobs = Annotated[int, Field(ge=0, le=MAX_LOGPROBS)]
Think = bool | Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
Budget = Annotated[int, Field(ge=NO_LIMIT)]
# As Qwen, vLLM and llama.cpp call it.
_BUDGETS = (
    *("thinking_budget", "thinking_token_budget", "thinking_budget_tokens", "max_thinking_tokens"),
    *("reasoning_budget", "reasoning_budget_tokens"),
)


def _fail_fast(schema: object) -> None:
    """Or each wrong element of a list or a dict gets its own error, and a million take seconds and a gigabyte."""
    if isinstance(schema, dict) and schema.get("type") in ("list", "dict"):
        schema["fail_fast"] = True
    for inner in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list | tuple) else ():
        _fail_fast(inner)


class Fields(BaseModel):
    when_absent: ClassVar[bytes] = b""  # what stands for an empty body

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type[BaseModel], handler: GetCoreSchemaHandler, /) -> CoreSchema:
        _fail_fast(handler.resolve_ref_schema(schema := handler(source)))
        return schema

    def model_post_init(self, context: object, /) -> None:
        """Pydantic lets other threads run only while it calls Python."""


class SamplingFields(Fields):
    """Those that OpenAI's routes and Ollama's options name alike."""

    model_config = ConfigDict(extra="allow")

    stop: str | list[str] | None = None
    seed: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    repeat_penalty: float | None = None
    repeat_last_n: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    dry_multiplier: float | None = None
    dry_base: float | None = None
    dry_allowed_length: int | None = None
    dry_penalty_last_n: int | None = None
    dry_sequence_breakers: list[str] | None = None

    def sampled(self, defaults: SamplingParams) -> SamplingParams:
        given = {name: getattr(self, name) for name in SamplingFields.model_fields}
        given["seed"] = None if self.seed == RANDOM_SEED else self.seed
        theirs = {"repetition_penalty": "repeat_penalty", "repetition_window": "repeat_last_n"}
        with known_as(**theirs):
            return defaults.updated(**{ours: given.pop(name) for ours, name in theirs.items()}, **given)


class Named(Fields):
    name: str


class Function(Named):
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None

    def tool(self) -> Tool:
        schema = self.parameters or Tool(self.name).parameters
        return Tool(self.name, self.description or "", schema, bool(self.strict))


class FunctionTool(Fields):
    type: Literal["function"] = "function"
    function: Function


class Reasoning(Fields):
    effort: str | None = None
    enabled: bool | None = None  # this and the next are OpenRouter's
    max_tokens: Budget | None = None

    @property
    def is_on(self) -> bool | None:
        return True if self.enabled is None and self.max_tokens else self.enabled


class Thinking(Fields):
    type: Literal["enabled", "adaptive", "disabled", "between_tools"]
    display: str | None = None
    budget_tokens: Budget | None = None

    @property
    def is_on(self) -> bool:
        return self.type in ("enabled", "adaptive")


def reasoning_budget(*places: Fields | Mapping[str, Any] | bool | None) -> int | None:
    """The least that any of these objects gives, under any server's name for it."""
    budgets = [place.budget_tokens for place in places if isinstance(place, Thinking)]
    budgets += [place.max_tokens for place in places if isinstance(place, Reasoning)]
    for place in places:
        given = (place.model_extra or {}) if isinstance(place, Fields) else place if isinstance(place, Mapping) else {}
        for name in _BUDGETS:
            budgets.append(budget := given.get(name))
            if budget is not None and (type(budget) is not int or budget < NO_LIMIT):
                raise RequestError(f"{name} must be a number of tokens, or -1 for no limit.", name)
    return min((budget for budget in budgets if budget is not None and budget != NO_LIMIT), default=None)


def answer_schema(kind: str, schema: Schema | None, where: str) -> Schema | None:
    """For one of OpenAI's formats. `where` is the schema's place in the body."""
    if kind == "json_schema" and schema is None:
        raise RequestError(f"{where} is required.", where.partition(".")[0])
    return None if kind == "text" else ANY_OBJECT if schema is None else schema
