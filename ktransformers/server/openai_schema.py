"""The request bodies of OpenAI's API. Fields that cannot change the answer, such as `user`, are ignored."""

from dataclasses import fields
from typing import Any

from pydantic import BaseModel, ConfigDict, PositiveInt

from ktransformers.errors import RequestError
from ktransformers.graph.sampling import Sampling
from ktransformers.service import Options

# Ignoring these would silently give another answer than the one asked for. Each is refused unless it has no effect.
_UNSUPPORTED: dict[str, tuple[object, ...]] = {
    "n": (1,),
    "best_of": (1,),
    "echo": (False,),
    "suffix": ("",),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "logit_bias": ({},),
    "tools": ([],),
    "functions": ([],),
    "tool_choice": ("none", "auto"),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
    "chat_template_kwargs": ({},),
    "function_call": ("none", "auto"),
    "add_generation_prompt": (True,),
    "continue_final_message": (False,),
    **{f"guided_{kind}": ("", [], {}) for kind in ("choice", "grammar", "json", "regex")},
    "structured_outputs": ({},),
    "grammar": ("",),
    "json_schema": ({},),
    "min_tokens": (0,),
    "stop_token_ids": ([],),
}


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class Body(BaseModel):
    """Null stands for the default everywhere, as it does for OpenAI."""

    model_config = ConfigDict(extra="allow")

    model: str | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    max_tokens: int | None = None
    stop: str | list[str] | None = None
    ignore_eos: bool | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    seed: int | None = None

    def options(self, max_tokens: int | None) -> Options:
        for name, value in (self.model_extra or {}).items():
            harmless = _UNSUPPORTED.get(name)
            # Compared with their types, because `logprobs: 0` asks for something and `logprobs: false` does not.
            if harmless and value is not None and not any(type(value) is type(h) and value == h for h in harmless):
                raise RequestError(f"This server does not support {name}. Leave it out.", name, "unsupported_parameter")
        given = {field.name: value for field in fields(Sampling) if (value := getattr(self, field.name)) is not None}
        return Options(max_tokens, Sampling(**{"temperature": 1.0, **given}), self.stop, bool(self.ignore_eos))


class CompletionBody(Body):
    prompt: str | list[Any]

    def only_prompt(self) -> str | list[int]:
        if isinstance(self.prompt, str) or not self.prompt or not isinstance(self.prompt[0], str | list):
            return self.prompt
        if len(self.prompt) > 1:
            raise RequestError(
                "prompt holds several prompts. Send each in a request of its own, all at once.", "prompt"
            )
        return self.prompt[0]


class ChatBody(Body):
    messages: list[dict[str, Any]]
    max_completion_tokens: PositiveInt | None = None
