"""The request bodies of OpenAI's completions and chats. Fields that cannot change the answer are ignored."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from ktransformers.chat.request import Chat, Schema
from ktransformers.errors import RequestError
from ktransformers.frontend.params import SamplingParams
from ktransformers.server.fields import (
    NO_LIMIT,
    Fields,
    FunctionTool,
    Named,
    Reasoning,
    SamplingFields,
    Think,
    Thinking,
    TopLogprobs,
    answer_schema,
    reasoning_budget,
)
from ktransformers.server.http.errors import known_as
from ktransformers.server.unsupported import OF_THE_TEMPLATE, refuse_unsupported

MAX_CHOICES = 128
_COMPLETION_TOKENS = 16  # OpenAI's default, for completions only


class StreamOptions(Fields):
    include_usage: bool | None = None


class Body(SamplingFields):
    """Null stands for the default everywhere, as it does for OpenAI."""

    ignored: ClassVar[tuple[str, ...]] = ()

    model: str | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: Annotated[int, Field(ge=1, le=MAX_CHOICES)] | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    ignore_eos: bool | None = None
    repetition_penalty: float | None = None
    logit_bias: dict[int, float] | None = None
    cache_salt: str | None = None
    return_progress: bool | None = None  # llama.cpp's

    def params(self, defaults: SamplingParams, context: int) -> SamplingParams:
        refuse_unsupported(self.model_extra, self.ignored)
        name = "max_tokens" if self.max_completion_tokens is None else "max_completion_tokens"
        with known_as(max_tokens=name):
            return self.sampled(defaults).updated(
                max_tokens=context if (limit := getattr(self, name)) == NO_LIMIT else limit,
                ignore_eos=self.ignore_eos,
                repetition_penalty=self.repetition_penalty,
                logit_bias=self.logit_bias,
                cache_salt=self.cache_salt,
                return_progress=self.return_progress and self.stream,
            )


class CompletionBody(Body):
    ignored = tuple(OF_THE_TEMPLATE)

    prompt: str | list[Any]
    suffix: str | None = None
    echo: bool | None = None
    # Some clients send a chat's false, which pydantic would take for 0: logprobs with no alternatives.
    logprobs: Annotated[TopLogprobs | None, BeforeValidator(lambda given: None if given is False else given)] = None

    def params(self, defaults: SamplingParams, context: int) -> SamplingParams:
        if self.suffix and (self.echo or not all(isinstance(prompt, str) for prompt in self.prompts())):
            raise RequestError("suffix needs a prompt of text, and cannot go with echo.", "suffix")
        own = defaults.updated(max_tokens=_COMPLETION_TOKENS, logprobs=self.logprobs, echo=self.echo)
        return super().params(own, context)

    def prompts(self) -> list[Any]:
        is_one = isinstance(self.prompt, str) or not self.prompt or not isinstance(self.prompt[0], str | list)
        prompts = [self.prompt] if is_one else list(self.prompt)
        if len(prompts) * (self.n or 1) > MAX_CHOICES:
            raise RequestError(f"The prompts times n exceed {MAX_CHOICES}. Send them in several requests.", "prompt")
        return prompts


class AllowedTools(Fields):
    mode: Literal["auto", "required"]
    tools: list[FunctionTool]


class ToolChoice(Fields):
    type: Literal["function", "allowed_tools"] = "function"
    function: Named | None = None
    allowed_tools: AllowedTools | None = None


class NamedSchema(Fields):
    schema_: dict[str, Any] | None = Field(None, alias="schema")


class ResponseFormat(Fields):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None
    schema_: dict[str, Any] | None = Field(None, alias="schema")  # where llama.cpp's clients put it

    def answer_schema(self) -> Schema | None:
        return answer_schema(self.type, (self.json_schema or self).schema_, "response_format.json_schema.schema")


class ChatBody(Body):
    messages: list[dict[str, Any]]
    logprobs: bool | None = None
    top_logprobs: TopLogprobs | None = None
    tools: list[FunctionTool] | None = None
    tool_choice: Literal["auto", "none", "required"] | ToolChoice | None = None
    parallel_tool_calls: bool | None = None
    response_format: ResponseFormat | None = None
    reasoning_effort: str | None = None
    reasoning: Reasoning | None = None  # OpenRouter's
    thinking: Thinking | bool | None = None  # DeepSeek's, GLM's and Kimi's
    enable_thinking: bool | None = None  # Qwen's
    think: Think | None = None  # Ollama's
    chat_template_kwargs: dict[str, Any] | None = None
    continue_final_message: bool | None = None
    add_generation_prompt: bool | None = None

    def params(self, defaults: SamplingParams, context: int) -> SamplingParams:
        if self.top_logprobs and not self.logprobs:
            raise RequestError("top_logprobs needs logprobs to be true.", "top_logprobs")
        logprobs = (self.top_logprobs or 0) if self.logprobs else None
        return super().params(defaults, context).updated(logprobs=logprobs)

    def chat(self) -> Chat:
        if not self.continue_final_message:
            refuse_unsupported({"add_generation_prompt": self.add_generation_prompt})
        return Chat(
            self.messages,
            [tool.function.tool() for tool in self.tools or ()],
            *self._choice(),
            parallel_calls=self.parallel_tool_calls is not False and not self._names_one_tool,
            schema=self.response_format.answer_schema() if self.response_format else None,
            thinking=self._thinks,
            effort=self._effort,
            reasoning_budget=reasoning_budget(self, self.thinking, self.reasoning, self.chat_template_kwargs),
            template_variables=self.chat_template_kwargs or {},
            continues=bool(self.continue_final_message),
        )

    @property
    def _thinks(self) -> bool | None:
        switches = (
            self.reasoning.is_on if self.reasoning else None,
            self.thinking.is_on if isinstance(self.thinking, Thinking) else self.thinking,
            self.enable_thinking,
            self.think,
        )
        return next((switch for switch in switches if isinstance(switch, bool)), None)

    @property
    def _effort(self) -> str | None:
        levels = self.reasoning_effort, self.reasoning.effort if self.reasoning else None, self.think
        return next((level for level in levels if isinstance(level, str)), None)

    @property
    def _names_one_tool(self) -> bool:
        return isinstance(self.tool_choice, ToolChoice) and self.tool_choice.type == "function"

    def _choice(self) -> tuple[Literal["auto", "none", "required"], list[str] | None]:
        if not isinstance(choice := self.tool_choice, ToolChoice):
            return choice or "auto", None
        if choice.type == "function" and choice.function:
            return "required", [choice.function.name]
        if choice.type == "allowed_tools" and choice.allowed_tools:
            return choice.allowed_tools.mode, [tool.function.name for tool in choice.allowed_tools.tools]
        raise RequestError(f"tool_choice.{choice.type} is required.", "tool_choice")
