"""Turns a client's schemas into a grammar. The work is done in the sandbox, since a schema can take long or crash."""

from contextlib import suppress
from dataclasses import replace

from ktransformers.chat import harmony, sandbox
from ktransformers.chat.grammar import answer
from ktransformers.chat.grammar.values import JsonValues
from ktransformers.chat.grammar_builder import Rules, byte_matcher, reason_of
from ktransformers.chat.output_spec import Arguments, OutputSpec
from ktransformers.chat.request import Chat, Schema, Tool
from ktransformers.chat.schema.errors import UnenforceableError
from ktransformers.chat.schema.keywords import Mode
from ktransformers.chat.schema.normal_form import NormalSchema
from ktransformers.chat.schema.normalize import normalize
from ktransformers.chat.tool_syntax import ToolSyntax
from ktransformers.errors import RequestError


def compiled(syntax: ToolSyntax | None, chat: Chat, spec: OutputSpec) -> tuple[OutputSpec, str]:
    """With the chat's schemas, and its grammar. Only a strict tool or the answer's schema can be refused."""
    if chat.schema is not None:
        try:
            spec = replace(spec, schema=sandbox.call(_answer_schema, chat.schema))
        except sandbox.SandboxError as error:
            raise RequestError(f"The answer's schema cannot be enforced: {error}.", "response_format") from None
    # A tool is tried by itself only to find the one that is to blame.
    for must_call, is_tried in ((spec.must_call, False), (spec.must_call, True), (False, True)):
        tools = {tool.name: _arguments(syntax, tool, must_call, is_tried) for tool in chat.callable_tools}
        try:
            return (whole := replace(spec, tools=tools)), sandbox.call(_grammar, syntax, whole)
        except sandbox.SandboxError as error:
            fault = error
    raise RequestError(f"The tools cannot be enforced together: {fault}. Send fewer.", "tools")


def _arguments(syntax: ToolSyntax | None, tool: Tool, must_call: bool, is_tried: bool) -> Arguments:
    if tool.strict or must_call:
        try:
            mode: Mode = "strict" if tool.strict and not tool.lenient else "lenient"
            schema = sandbox.call(normalize, tool.parameters, mode, as_arguments=True)
            if is_tried:
                sandbox.call(_try_arguments, syntax, schema)
            return Arguments(schema, enforced=True)
        except sandbox.SandboxError as error:
            if tool.strict:
                message = f"The schema of {tool.name} cannot be enforced: {error}. Change it, or turn strict off."
                raise RequestError(message, "tools") from None
    if syntax and (syntax.tags or syntax.namespace):  # where only the schema tells 2 from "2"
        with suppress(sandbox.SandboxError):
            return Arguments(sandbox.call(normalize, tool.parameters, "loose", as_arguments=True))
    return Arguments()


def _answer_schema(schema: Schema) -> NormalSchema:
    normal, rules = normalize(schema, "strict"), Rules()
    _tried(rules.grammar(JsonValues(rules, normal).root()))
    return normal


def _try_arguments(syntax: ToolSyntax | None, schema: NormalSchema) -> None:
    rules = Rules()
    _tried(rules.grammar(answer.arguments(rules, syntax, schema)))


def _grammar(syntax: ToolSyntax | None, spec: OutputSpec) -> str:
    return _tried(answer.grammar(syntax, spec) if syntax else harmony.grammar(spec))


def _tried(grammar: str) -> str:
    (matcher := byte_matcher(grammar)).compute_bitmask()
    if matcher.is_error():
        raise UnenforceableError(f"its grammar is too large ({reason_of(matcher)})")
    return grammar
