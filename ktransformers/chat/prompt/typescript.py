"""Tools as the TypeScript declarations that Kimi reads from K2.5 on. Its template expects them ready made."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

_NAMES = {"integer": "number", "object": "{}", "array": "Array<any>"}
_RANGE = ("maximum", "minimum")
_NOTED = {
    "string": ("maxLength", "minLength", "pattern"),
    "number": _RANGE,
    "integer": _RANGE,
    "array": ("maxItems", "minItems"),
}


def declarations(functions: Iterable[Mapping[str, Any]]) -> str | None:
    """None if a schema has something that they cannot say. The template then shows all of the tools as JSON."""
    try:
        listed = "\n".join(_Declaration(function).text() for function in functions)
    except (AttributeError, LookupError, RecursionError, TypeError):  # a client's schema can be any JSON
        return None
    return f"# Tools\n\n## functions\nnamespace functions {{\n{listed}\n}}\n"


class _Declaration:
    def __init__(self, function: Mapping[str, Any]) -> None:
        self._function, self._root = function, function["parameters"]
        self._definitions = dict(self._root.get("$defs", {}))
        self._is_recursive = False

    def text(self) -> str:
        arguments, interfaces = self._object(self._root, ""), ""
        if self._is_recursive:
            fields = self._object(self._root | {"additionalProperties": None}, "")
            arguments, interfaces = "parameters", f"interface parameters {fields}\n"
        for name, schema in sorted(self._definitions.items()):
            interfaces += f"{_comment(schema.get('description'), '')}interface {name} {self._type(schema, '')}\n"
        purpose = _comment(self._function["description"], "")
        return f"{interfaces}{purpose}type {self._function['name']} = (_: {arguments}) => any;"

    def _type(self, schema: Any, indent: str) -> str:
        if schema is False:
            return "null"
        if schema is True or schema == {}:
            return "any"
        if "$ref" in schema:
            self._is_recursive |= schema["$ref"] == "#"
            names: dict[str, str] = {f"#/$defs/{name}": name for name in self._definitions} | {"#": "parameters"}
            return names[schema["$ref"]]
        if "anyOf" in schema:
            return " | ".join(self._type(option, indent) for option in schema["anyOf"])
        if "enum" in schema:
            return " | ".join(f'"{value}"' if isinstance(value, str) else str(value) for value in schema["enum"])
        if (kind := schema["type"]) == "object":
            return self._object(schema, indent)
        if kind != "array":
            return " | ".join(_NAMES.get(name) or name for name in (kind if isinstance(kind, list) else [kind]))
        items, inner = schema.get("items") or {}, f"{indent}  "
        if notes := _notes(items, inner):
            return f"Array<\n{notes}{inner}{self._type(items, inner)}\n{indent}>"
        return f"Array<{self._type(items, indent)}>"

    def _object(self, schema: Any, indent: str) -> str:
        self._definitions |= schema.get("$defs", {})
        properties, required, inner = schema.get("properties", {}), schema.get("required", ()), f"{indent}  "
        fields = []
        for key in sorted(properties, key=lambda key: (key not in required, key)):
            notes = _notes(member := properties[key], inner)
            if isinstance(member, dict) and (default := member.get("default")) is not None:
                shown = (
                    default if isinstance(default, bool) else json.dumps(default, ensure_ascii=False, sort_keys=True)
                )
                notes += f"{inner}// Default: {shown}\n"
            fields.append(f"{notes}{inner}{key}{'' if key in required else '?'}: {self._type(member, inner)}")
        if (others := schema.get("additionalProperties")) is not None:
            fields.append(f"{inner}[k: string]: {'never' if others is False else self._type(others, inner)}")
        return "{\n" + ",\n".join(fields) + f"\n{indent}}}" if fields else "{}"


def _notes(schema: Any, indent: str) -> str:
    if isinstance(schema, bool):
        return ""
    keywords = () if schema.keys() & {"$ref", "anyOf", "enum"} else _NOTED.get(str(schema.get("type")), ())
    bounds = ", ".join(f"{keyword}: {schema[keyword]}" for keyword in keywords if keyword in schema)
    return _comment(schema.get("description"), indent) + (bounds and f"{indent}// {bounds}\n")


def _comment(text: str | None, indent: str) -> str:
    return "".join(f"{indent}// {line}\n" if line else "\n" for line in text.split("\n")) if text else ""
