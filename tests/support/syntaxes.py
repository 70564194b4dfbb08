"""A small template for each family's tool calls, written apart from the product's descriptions of them."""

from ktransformers.chat.tool_syntax import SYNTAXES
from support.conversing import tokenizer_for
from support.scripted import byte_tokenizer

_JSON = '{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}'


def _deepseek(text):
    return text.replace("<|", "<\uff5c").replace("|>", "\uff5c>").replace("-", "\u2581")


def _each_argument(body):
    return (
        "{% for k, v in f.arguments.items() %}"
        + body.replace("VALUE", "{{ v if v is string else v | tojson }}")
        + "{% endfor %}"
    )


def _dsml(block, space=""):
    """`space` comes before the name of each tag."""
    parameter = '<@parameter name="{{ k }}" string="{{ "true" if v is string else "false" }}">VALUE</@parameter>\n'
    call = '<@invoke name="{{ f.name }}">\n' + _each_argument(parameter) + "</@invoke>"
    texts = f"<@{block}>\n", call, "\n", f"\n</@{block}>"
    return tuple(text.replace("@", f"\uff5cDSML\uff5c{space}") for text in texts)


_GEMMA_VALUE = (
    "{% macro value(v) %}"
    '{% if v is string %}<|"|>{{ v }}<|"|>'
    "{% elif v is mapping %}{{ '{' }}{% for k, m in v | dictsort %}{{ k }}:{{ value(m) }}{{ ',' * (not loop.last) }}"
    "{% endfor %}}"
    "{% elif v is sequence %}[{% for m in v %}{{ value(m) }}{{ ',' * (not loop.last) }}{% endfor %}]"
    "{% else %}{{ v | tojson }}{% endif %}{% endmacro %}"
)
_GEMMA_CALL = "<|tool_call>call:{{ f.name }}{{ value(f.arguments) }}<tool_call|>"
_ELEMENTS = (
    "{% macro value(v) %}"
    "{% if v is string %}{{ v }}"
    "{% elif v is mapping %}{% for k, m in v.items() %}@<{{ k }}>{{ value(m) }}@</{{ k }}>{% endfor %}"
    "{% elif v is sequence %}{% for m in v %}@<item>{{ value(m) }}@</item>{% endfor %}"
    "{% else %}{{ v | tojson }}{% endif %}{% endmacro %}"
)
_THINK_TAGS = {
    "minimax-m3": ("<mm:think>", "</mm:think>"),
    "gemma4": ("<|channel>thought", "<channel|>"),
    "mistral-args": ("[THINK]", "[/THINK]"),
}


def think_tags(family):
    return _THINK_TAGS.get(family, ("<think>", "</think>"))


# Before the calls, one call, between two, and after them.
CALLS = {
    "hermes": ("", "<tool_call>\n" + _JSON + "}\n</tool_call>", "\n", ""),
    "qwen3-coder": (
        "",
        "<tool_call>\n<function={{ f.name }}>\n"
        + _each_argument("<parameter={{ k }}>\n{{ v if v is string or v is boolean else v | tojson }}\n</parameter>\n")
        + "</function>\n</tool_call>",
        "\n",
        "",
    ),
    "mimo": (
        "",
        "<tool_call>\n<function={{ f.name }}>\n"
        + _each_argument("<parameter={{ k }}>VALUE</parameter>\n")
        + "</function>\n</tool_call>",
        "",
        "",
    ),
    "glm": (
        "",
        "<tool_call>{{ f.name }}"
        + _each_argument("<arg_key>{{ k }}</arg_key><arg_value>VALUE</arg_value>")
        + "</tool_call>",
        "",
        "",
    ),
    "minimax": (
        "<minimax:tool_call>\n",
        '<invoke name="{{ f.name }}">\n'
        + _each_argument('<parameter name="{{ k }}">VALUE</parameter>\n')
        + "</invoke>",
        "\n",
        "\n</minimax:tool_call>",
    ),
    "minimax-m3": tuple(
        text.replace("@", "]<]minimax[>[")
        for text in (
            _ELEMENTS + "@<tool_call>\n",
            '@<invoke name="{{ f.name }}">{{ value(f.arguments) }}@</invoke>',
            "\n",
            "\n@</tool_call>",
        )
    ),
    "deepseek-v3": (
        _deepseek("<|tool-calls-begin|>"),
        # It takes the arguments as text.
        _deepseek(
            "<|tool-call-begin|>function<|tool-sep|>{{ f.name }}\n```json\n{{ f.arguments + '' }}\n```<|tool-call-end|>"
        ),
        "\n",
        _deepseek("<|tool-calls-end|>"),
    ),
    "deepseek-v3.1": (
        _deepseek("<|tool-calls-begin|>"),
        _deepseek("<|tool-call-begin|>{{ f.name }}<|tool-sep|>{{ f.arguments + '' }}<|tool-call-end|>"),
        "",
        _deepseek("<|tool-calls-end|>"),
    ),
    "deepseek-v3.2": _dsml("function_calls"),
    "deepseek-v4": _dsml("tool_calls"),
    "deepseek-v4.1": _dsml("calls", " "),
    "gemma4": (_GEMMA_VALUE, _GEMMA_CALL, "", ""),
    "kimi": (
        "<|tool_calls_section_begin|>",
        "<|tool_call_begin|>{{ call.id }}<|tool_call_argument_begin|>{{ f.arguments | tojson }}<|tool_call_end|>",
        "",
        "<|tool_calls_section_end|>",
    ),
    "granite": ("<|tool_call|>[", _JSON + "}", ", ", "]"),
    "mistral": ("[TOOL_CALLS] [", _JSON + ', "id": "{{ call.id }}"}', ", ", "]"),
    "mistral-args": ("", "[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}", "", ""),
    "llama": ("", '{"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}}', None, ""),
    "harmony": (
        "<|channel|>commentary",
        " to=functions.{{ f.name }} <|constrain|>json<|message|>{{ f.arguments | tojson }}",
        None,
        "{# <|start|> <|end|> <|return|> #}",
    ),
}
# The other two of DSML differ from V4.1's only in their words.
DISTINCT = [name for name in SYNTAXES if name not in ("deepseek-v3.2", "deepseek-v4")]


def deepseek_tokenizer(model_type, template=""):
    """As published: with no template, and with most of its control tokens not marked as special."""
    special = [_deepseek(f"<|{edge}-of-sentence|>") for edge in ("begin", "end")]
    added = [*map(_deepseek, ("<|System|>", "<|User|>", "<|Assistant|>")), "\uff5cDSML\uff5c", "<think>", "</think>"]
    return byte_tokenizer(template, special, added, {"model_type": model_type})


def gemma_tokenizer():
    """Like Gemma 4's, its template shows results inside the model's turn, and a message's words after them."""
    return tokenizer_for(
        _GEMMA_VALUE + "{{ '<|think|>' if enable_thinking }}{{ tools | tojson if tools }}"
        "{% for m in messages if m.role != 'tool' %}<|turn>{{ m.role }}:"
        "{{ '<|channel>thought\\n' ~ m.reasoning_content ~ '<channel|>' if m.reasoning_content }}"
        "{% for call in m.tool_calls %}{% set f = call.function %}" + _GEMMA_CALL + "{% endfor %}"
        "{% for call in m.tool_calls %}{% for r in messages if r.tool_call_id == call.id %}"
        "<|tool_response>{{ call.function.name }}:{{ r.content }}{% endfor %}{% endfor %}"
        "{{ m.content }}{{ '<turn|>' if m.content }}{% endfor %}"
        "{% if add_generation_prompt and messages[-1].role != 'tool' %}"
        "<|turn>assistant:{{ '<|channel>thought\\n<channel|>' if not enable_thinking }}{% endif %}"
    )


def tokenizer_of(family):
    before, call, between, after = CALLS[family]
    return tokenizer_for(
        "{# " + " ".join(think_tags(family)) + " #}{% if tools %}{{ tools | tojson }}{% endif %}"
        "{% for m in messages %}<|im_start|>{{ m.role }}:{{ m.content }}{% if m.tool_calls %}"
        + before
        + ("{% for call in m.tool_calls[:1] %}" if between is None else "{% for call in m.tool_calls %}")
        + "{% set f = call.function %}{% if not loop.first %}{{ "
        + repr(between)
        + " }}{% endif %}"
        + call
        + "{% endfor +%}"
        + after
        + "{% endif %}<|im_end|>{% endfor %}<|im_start|>assistant:"
    )
