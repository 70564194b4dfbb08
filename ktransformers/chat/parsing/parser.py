"""Reads an answer: perhaps reasoning in its tags, then text, then perhaps calls in the family's syntax."""

from functools import partial

from ktransformers.chat.output_spec import OutputSpec
from ktransformers.chat.parsing.elements import ElementReader
from ktransformers.chat.parsing.json_values import json_text
from ktransformers.chat.parsing.literals import literal_arguments
from ktransformers.chat.parsing.reader import Markers, Reader, Reading
from ktransformers.chat.parsing.tags import TagReader
from ktransformers.chat.think_tags import ThinkTags
from ktransformers.chat.tool_syntax import ToolSyntax


def parse(syntax: ToolSyntax, spec: OutputSpec, reader: Reader) -> Reading[None]:
    if (yield from _until_a_call(syntax, spec, reader)):
        for opening in syntax.openings:
            if (yield from reader.skip(opening)):
                return (yield from _calls(syntax, spec, reader))


def _until_a_call(syntax: ToolSyntax, spec: OutputSpec, reader: Reader) -> Reading[bool]:
    """Whether there is one."""
    reader.is_reasoning = spec.reasoning == "open"
    opened = spec.reasoning != "none" and (yield from reader.skip(spec.think.start))
    if opened or spec.reasoning == "open":
        ends = Markers([spec.think.end, *([syntax.ends_reasoning] if spec.tools and syntax.ends_reasoning else [])])
        if (end := (yield from reader.reasoning(ends, trim=True))) != spec.think.end:
            return bool(end)
        reader.take(len(end))
        yield from reader.spaces()
    triggers = list(syntax.triggers) if spec.tools else []
    bare = [opening + name + syntax.after_name for opening in syntax.bare_openings for name in spec.tools]
    for beginning in triggers if spec.may_be_json else bare:
        if (yield from reader.starts_with(beginning)):
            return True
    if spec.schema is not None and spec.may_be_json:  # inside which nothing is a call
        yield from json_text(reader, "text", spec.schema)
        return False
    return (yield from _prose(spec.think, triggers, reader))


def _prose(think: ThinkTags, triggers: list[str], reader: Reader) -> Reading[bool]:
    """Up to a trigger, and whether there is one."""
    strays = [think.start, think.end] if think.strays else []
    ends = Markers([*triggers, *strays])
    while (end := (yield from reader.until(ends, partial(reader.emit, "text"), trim=bool(triggers)))) in strays:
        reader.take(len(end))
        if end == think.start:
            yield from reader.reasoning(ends, trim=True)
    return bool(end)


def _calls(syntax: ToolSyntax, spec: OutputSpec, reader: Reader) -> Reading[None]:
    """The grammar lets nothing else follow, so whatever does not fit is the end."""
    names = Markers(spec.tools)
    while True:
        yield from reader.spaces()
        name = yield from reader.one_of(names)
        # Until something follows it, the name may be the beginning of another tool's.
        if name is None or not (yield from reader.peek()):
            return
        reader.emit("call", name)
        if syntax.after_name and not (yield from reader.skip(syntax.after_name)):
            return
        if syntax.tags:
            yield from TagReader(reader, syntax, syntax.tags, spec.tools[name]).read()
        elif syntax.namespace:
            yield from ElementReader(reader, syntax.namespace, spec.tools[name]).read()
        else:
            schema = spec.tools[name].schema
            yield from (
                literal_arguments(reader, syntax.quote, schema)
                if syntax.quote
                else json_text(reader, "arguments", schema)
            )
            if syntax.own_id and (yield from reader.skip(syntax.own_id)):
                yield from reader.whole_until(Markers(['"']))
            yield from reader.skip(syntax.after_arguments)
        if syntax.between is None or not (yield from reader.skip(syntax.between + syntax.before_name)):
            return
