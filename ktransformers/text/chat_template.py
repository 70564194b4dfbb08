"""Renders a conversation with the model's own template, as transformers would."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ktransformers.errors import RequestError

Message = Mapping[str, Any]

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool"}
_USE_A_PROMPT = "Send a plain prompt instead (/v1/completions or LLM.generate), or use the model's instruct version."


class ChatTemplate:
    def __init__(self, source: object, special_tokens: Mapping[str, str]) -> None:
        self._source = source
        self._special_tokens = special_tokens

    def render(self, messages: Sequence[Message]) -> str:
        if isinstance(messages, str) or not isinstance(messages, Sequence) or not messages:
            raise RequestError('messages must be a list such as [{"role": "user", "content": "Hello"}].', "messages")
        plain, template = [_plain(index, message) for index, message in enumerate(messages)], self._compiled
        if isinstance(template, str):
            raise RequestError(f"{template} {_USE_A_PROMPT}", "messages")
        try:
            return template.render(
                messages=plain, add_generation_prompt=True, tools=None, documents=None, **self._special_tokens
            )
        except Exception as error:  # a template is a program, and can fail in any way
            raise RequestError(f"The model's chat template rejects these messages: {error}", "messages") from error

    def fault(self) -> str | None:
        """Why no conversation can be rendered, as a sentence."""
        return self._compiled if isinstance(self._compiled, str) else None

    def uses(self, token: str) -> bool:
        return isinstance(self._source, str) and token in self._source

    @cached_property
    def _compiled(self) -> jinja2.Template | str:
        """The template or its fault. A model with no usable template can still complete prompts."""
        if not isinstance(self._source, str) or not self._source:
            return "This model has no chat template."
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _GenerationTag]
        )
        environment.filters["tojson"] = _to_json
        environment.globals |= {
            "raise_exception": _raise,
            "strftime_now": lambda format: datetime.now().strftime(format),
        }
        try:
            return environment.from_string(self._source)
        except jinja2.TemplateSyntaxError as error:
            return f"The model's chat template has an error in line {error.lineno}: {str(error.message).rstrip('.')}."
        except (SyntaxError, RecursionError) as error:  # Jinja leaves some mistakes for Python's compiler to find
            return f"The model's chat template has an error: {error.args[0]}."


def _plain(index: int, message: object) -> dict[str, Any]:
    """Templates expect text, where clients also send null or a list of parts."""
    where = f"messages[{index}]"
    role = message.get("role") if isinstance(message, Mapping) else None
    if not isinstance(message, Mapping) or not isinstance(role, str) or role not in _ROLES:
        raise RequestError(f"{where}.role must be one of {', '.join(_ROLES)}, not {role!r:.40}.", "messages")
    content = message.get("content")
    if content is None and role == "assistant":
        content = ""
    if isinstance(content, list) and all(
        isinstance(part, Mapping) and isinstance(part.get("text"), str) for part in content
    ):
        content = "\n".join(part["text"] for part in content)
    if not isinstance(content, str):
        raise RequestError(
            f"{where}.content must be a string or a list of text parts: the model reads only text.", "messages"
        )
    return {key: value for key, value in message.items() if value is not None} | {
        "role": _ROLES[role],
        "content": content,
    }


class _GenerationTag(Extension):
    """{% generation %} marks the assistant's words for training, and changes nothing here."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML and sorts keys, which no model was trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
