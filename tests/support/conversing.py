"""Has a model say what its own template writes for an answer, to see that the grammar and the parser take it."""

import re
from itertools import groupby

from ktransformers.chat.chat_format import ChatFormat
from ktransformers.chat.prompt.messages import checked
from ktransformers.chat.reply import joined
from ktransformers.chat.request import Chat, Tool
from ktransformers.frontend.params import SamplingParams
from ktransformers.training.examples import examples_of
from ktransformers.training.formats import Conversation
from support.scripted import byte_tokenizer

QUESTION = {"role": "user", "content": "What is the weather?"}
WEATHER = Tool(
    "get_weather",
    "Looks the weather up.",
    {
        "type": "object",
        "properties": {
            "city": {"type": "string"},
            "days": {"type": "integer", "minimum": 1},
            "unit": {"enum": ["C", "F"]},
            "hourly": {"type": "boolean"},
            "near": {"type": "array", "items": {"$ref": "#/$defs/place"}},
        },
        "required": ["city"],
        "$defs": {"place": {"type": "object", "properties": {"name": {"type": "string"}}}},
    },
)
CLOCK = Tool("get_weather.time", "Tells the time.")  # its name begins with the other's
CALLS = [
    ("get_weather", {"city": '12 "é" \\ }\n 🦙', "days": 2, "unit": "C", "hourly": True, "near": [{"name": "a]"}]}),
    ("get_weather.time", {}),
    ("get_weather", {"city": "12"}),
]


def tokenizer_for(template):
    """With a special token for each marker in the template."""
    markers = re.findall(r"<[|\uff5c][\w\u2581]+[|\uff5c]>|\[/?[A-Z_]{4,}\]|</?(?:think|tool_call)>", template)
    markers += re.findall(r'<\|\w+>|<\w+\|>|<\|"\|>|\uff5cDSML\uff5c|</?mm:think>|\]<\]minimax\[>\[', template)
    return byte_tokenizer(template, special=sorted(set(markers)), added=())


def answer(service, model, said, messages=(QUESTION,), options=None, **chat):
    """The blocks, and the generation."""
    model.say(said)
    generation = service.chat(Chat(list(messages), **chat), options or SamplingParams(max_tokens=2000))
    return joined(generation.parts()), generation


def calls_in(blocks):
    return [(block.text, block.parsed_arguments) for block in blocks if block.kind == "call"]


def exchange(calls, content="", **more):
    """The assistant's message and the results."""
    listed = [{"id": f"id{n}", "function": {"name": name, "arguments": given}} for n, (name, given) in enumerate(calls)]
    results = [{"role": "tool", "tool_call_id": f"id{n}", "content": f"Result {n}"} for n in range(len(calls))]
    return [{"role": "assistant", "content": content, "tool_calls": listed, **more}, *results]


def as_its_template_writes(service, calls):
    tools = [WEATHER, CLOCK]
    after = service.chat_format.prompt(Chat([QUESTION, *exchange(calls)], tools)).text
    turn, syntax = after[after.rindex(QUESTION["content"]) :], service.chat_format.capabilities.syntax
    triggers = [*syntax.triggers, '{"name"'] if syntax else [" to=functions.", "<|channel|>"]
    turn = turn[min(turn.index(trigger) for trigger in triggers if trigger in turn) : turn.index("Result 0")]
    return re.split(r"<\|(?:im_end|call)\|>|<\uff5c?end.of.(?:turn|sentence)|<\|?tool_response>|\[e~\[", turn)[0]


def learned_text(tokenizer, messages, tools=(), context=100_000):
    """For each training example, its runs of learned tokens. Each must follow the server's own prompt."""
    chat_format, messages = ChatFormat(tokenizer, tokenizer.size), checked(messages)
    answers = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    prompts = [
        tokenizer.encode(
            chat_format.prompt(Chat(messages[:index], tools, thinking=thinks)).text, add_special_tokens=False
        )
        for index in answers
        for thinks in (None, True)
    ]
    controls, texts = {id: text for text, id in tokenizer.controls.items()}, []
    for tokens, learned in examples_of(Conversation(Chat(messages, tools), answers), chat_format, tokenizer, context):
        runs = [list(run) for is_learned, run in groupby(range(len(tokens)), learned.__getitem__) if is_learned]
        assert all(tokens[: run[0]].tolist() in prompts for run in runs)
        texts.append(
            ["".join(controls.get(t) or tokenizer.token_bytes[t].decode() for t in tokens[run]) for run in runs]
        )
    return texts
