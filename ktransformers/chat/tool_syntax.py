"""How each family writes its tool calls. One description gives the parser, the grammar and the calls in a history."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ktransformers.tokenizer.special_tokens import DSML

# In these texts a model may put any white space where there is some, or a ~. A # stands for the call's number.
OPTIONAL_SPACE, NUMBER = "~", "#"
ANY_KEY = r'[^<>"\n]{1,128}'  # in a tag, where no schema names it
BARE_KEY = r"""[^\x00-\x20"'<,:\[\]{}][^\n:<{}]{0,127}"""  # in a literal, where any other needs quotes
ELEMENT_KEY, ITEM = r'[^<>"\n/][^<>"\n]{0,127}', "item"  # the name of a member's element, and of an array's
AS_PYTHON = {"True": "true", "False": "false", "None": "null"}  # as some templates write a value in a tag


class Tags(NamedTuple):
    """Arguments that are not one JSON object: a string is written bare, and any other value as JSON."""

    before_key: str
    after_key: str
    after_value: str
    padding: str = ""  # on each side of a value
    after_json_key: str = ""  # in place of `after_key`, in tags that say whether a value is a string

    @property
    def after_keys(self) -> tuple[str, ...]:
        return (self.after_key, self.after_json_key) if self.after_json_key else (self.after_key,)

    @property
    def key_end(self) -> str:
        return pieces(self.after_key)[0]


@dataclass(frozen=True)
class ToolSyntax:
    before_name: str
    after_name: str
    after_arguments: str
    start: str = ""  # before the first call
    between: str | None = ""  # None if a turn has one call
    end: str = ""
    tags: Tags | None = None
    quote: str = ""  # of the strings, if the arguments are one `literal`
    namespace: str = ""  # before each tag, if the arguments are `elements`
    other_openings: tuple[str, ...] = ()  # that models write in place of `start` and `before_name`
    ends_reasoning: str = ""  # the beginning of the opening, for models that call without ending their reasoning
    call_id: str = "call_{number}"
    own_id: str = ""  # begins a quoted id that the model may add after the arguments

    @property
    def openings(self) -> tuple[str, ...]:
        return self.start + self.before_name, *self.other_openings

    @property
    def bare_openings(self) -> list[str]:
        """These are plain JSON, so they begin a call only at the start of an answer, and before a tool's name."""
        return [opening for opening in self.openings if opening.startswith("{")]

    @property
    def triggers(self) -> dict[str, list[str]]:
        """The words at which prose turns into a call, each with the rest of its openings."""
        found: dict[str, list[str]] = {}
        for opening in self.openings:
            if opening not in self.bare_openings:
                first = pieces(opening)[0]
                found.setdefault(first, []).append(opening.removeprefix(first))
        return found

    def mentions(self, token: str) -> bool:
        texts = (*self.openings, self.after_name, self.after_arguments, self.between or "", self.end, self.quote)
        return any(token in text for text in (*texts, *(self.tags or ())))

    def write(self, calls: Iterable[tuple[str, Mapping[str, Any]]], first_number: int = 0) -> str:
        texts = (
            self.write_head(name, arguments, number) + written(self.after_arguments)
            for number, (name, arguments) in enumerate(calls, first_number)
        )
        return written(self.start) + written(self.between or "\n").join(texts) + written(self.end)

    def write_head(self, name: str, arguments: Mapping[str, Any], number: int = 0) -> str:
        """A call, up to the end of its arguments."""
        head = written(self.before_name) + name + written(self.after_name).replace(NUMBER, str(number))
        if self.quote:
            return head + literal(arguments, self.quote)
        if self.namespace:
            return head + elements(arguments, self.namespace)
        if not self.tags:
            return head + json.dumps(arguments, ensure_ascii=False)
        before_key, after_key, after_value, padding, after_json_key = map(written, self.tags)
        for key, value in arguments.items():
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            after = after_key if isinstance(value, str) else after_json_key or after_key
            head += before_key + key + after + padding + text + padding + after_value
        return head


def literal(value: Any, quote: str) -> str:
    """Gemma's notation: JSON with bare keys in alphabetical order, and with strings that have no escapes."""
    if isinstance(value, Mapping):
        keys = {
            key: key if re.fullmatch(BARE_KEY, key) else literal(key, quote) for key in sorted(value, key=str.lower)
        }
        return "{" + ",".join(f"{shown}:{literal(value[key], quote)}" for key, shown in keys.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(literal(item, quote) for item in value) + "]"
    return quote + value + quote if isinstance(value, str) else json.dumps(value)


def elements(value: Any, namespace: str) -> str:
    """MiniMax-M3's notation: an element for each member and each item, and strings with no quotes or escapes."""
    if not isinstance(value, Mapping | list):
        return value if isinstance(value, str) else json.dumps(value)
    children = value.items() if isinstance(value, Mapping) else ((ITEM, item) for item in value)
    return "".join(f"{namespace}<{key}>{elements(child, namespace)}{namespace}</{key}>" for key, child in children)


def written(text: str) -> str:
    return text.replace(OPTIONAL_SPACE, "")


def pieces(text: str) -> list[str]:
    """Its words and numbers, and one space for each place where there may be white space."""
    return [piece for piece in re.split(f"( |{NUMBER})", re.sub(rf"[\s{OPTIONAL_SPACE}]+", " ", text)) if piece]


def _deepseek(words: str) -> str:
    return "<\uff5c" + words.replace(" ", "\u2581") + "\uff5c>"


def _dsml(block: str, space: str = "") -> ToolSyntax:
    calls, invoke, parameter = (f"{DSML}{space}{name}" for name in (block, "invoke", "parameter"))
    return ToolSyntax(
        f'<{invoke} name="',
        '">',
        f"\n</{invoke}>",
        start=f"<{calls}>\n",
        between="\n",
        end=f"\n</{calls}>",
        tags=Tags(f'\n<{parameter} name="', '" string="true">', f"</{parameter}>", after_json_key='" string="false">'),
        ends_reasoning=f"<{calls}>",
    )


def _functions(padding: str) -> ToolSyntax:
    return ToolSyntax(
        "<tool_call>\n<function=",
        ">",
        "\n</function>\n</tool_call>",
        between="\n",
        tags=Tags("\n<parameter=", ">", "</parameter>", padding),
        other_openings=("<function=",),
        ends_reasoning="<tool_call>\n<function=",
    )


_NAME, _ARGUMENTS = '{~"name": "', '", "arguments": '
_TYPE_AND_NAME = '{~"type": "function", "name": "'
_CALLS, _CALL, _SEPARATOR = _deepseek("tool calls begin") + "~", _deepseek("tool call begin"), _deepseek("tool sep")
_MINIMAX = "]<]minimax[>["
_CALL_END, _CALLS_END = _deepseek("tool call end"), "~" + _deepseek("tool calls end")

HERMES = ToolSyntax("<tool_call>\n" + _NAME, _ARGUMENTS, "~}\n</tool_call>", between="\n")
SYNTAXES = {
    "hermes": HERMES,  # Qwen2, Qwen3 and Granite 4, and what a model without a syntax of its own is told to write
    "qwen3-coder": _functions(padding="\n"),  # also Qwen3.5 and later, and Step 3
    "mimo": _functions(padding=""),
    "glm": ToolSyntax(
        "<tool_call>~",
        "",
        "\n</tool_call>",
        between="\n",
        tags=Tags("\n<arg_key>", "</arg_key>\n<arg_value>", "</arg_value>"),
    ),
    "minimax": ToolSyntax(
        '<invoke name="',
        '">',
        "\n</invoke>",
        start="<minimax:tool_call>\n",
        between="\n",
        end="\n</minimax:tool_call>",
        tags=Tags('\n<parameter name="', '">', "</parameter>"),
    ),
    "minimax-m3": ToolSyntax(
        f'{_MINIMAX}<invoke name="',
        '">',
        f"{_MINIMAX}</invoke>",
        start=f"{_MINIMAX}<tool_call>\n",
        between="\n",
        end=f"\n{_MINIMAX}</tool_call>",
        namespace=_MINIMAX,
    ),
    "deepseek-v3": ToolSyntax(  # also R1 and V2.5
        f"{_CALL}function{_SEPARATOR}", "\n```json\n", f"\n```{_CALL_END}", start=_CALLS, between="\n", end=_CALLS_END
    ),
    "deepseek-v3.1": ToolSyntax(_CALL, f"{_SEPARATOR}~", f"~{_CALL_END}", start=_CALLS, between="~", end=_CALLS_END),
    "deepseek-v3.2": _dsml("function_calls"),
    "deepseek-v4": _dsml("tool_calls"),
    "deepseek-v4.1": _dsml("calls", space=" "),
    "gemma4": ToolSyntax(
        "<|tool_call>~call:", "", "~<tool_call|>", between="~", quote='<|"|>', ends_reasoning="<|tool_call>"
    ),
    "kimi": ToolSyntax(
        "<|tool_call_begin|>~functions.",
        ":#~<|tool_call_argument_begin|>~",
        "~<|tool_call_end|>",
        start="<|tool_calls_section_begin|>~",
        between="~",
        end="~<|tool_calls_section_end|>",
        ends_reasoning="<|tool_calls_section_begin|>",
        call_id="functions.{name}:{number}",
    ),
    "granite": ToolSyntax(
        _NAME,
        _ARGUMENTS,
        "~}",
        start="<|tool_call|>~[~",
        between=", ",
        end="~]",
        other_openings=("<tool_call>~[~" + _NAME,),
    ),
    "mistral": ToolSyntax(
        _NAME,
        _ARGUMENTS,
        "~}",
        start="[TOOL_CALLS]~[~",
        between=", ",
        end="~]",
        call_id="{number:09}",
        own_id=', "id": "',
    ),
    "mistral-args": ToolSyntax("[TOOL_CALLS]", "[ARGS]", "~", call_id="{number:09}"),  # Devstral and Mistral 3 and 4
    "llama": ToolSyntax(
        _NAME,
        '", "parameters": ',
        "~}",
        between=None,
        other_openings=(_TYPE_AND_NAME, f"<|python_tag|>~{_NAME}", f"<|python_tag|>~{_TYPE_AND_NAME}"),
    ),
}
