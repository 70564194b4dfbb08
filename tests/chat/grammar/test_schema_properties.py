"""Whatever the grammar of a seeded schema can produce ends, fits the schema, and means the same in every syntax."""

import json
import random
import re

import jsonschema
import pytest

from ktransformers.chat.schema.errors import UnenforceableError
from ktransformers.chat.tool_syntax import ANY_KEY, AS_PYTHON, ELEMENT_KEY
from support.grammars import Enforced, random_parameters
from support.syntaxes import DISTINCT

FAMILIES = [None, "harmony", *DISTINCT]
SCHEMAS = 24


def enforceable(seed):
    source = random.Random(seed)
    while True:
        try:
            return source, (schema := random_parameters(source)), [Enforced(schema, family) for family in FAMILIES]
        except UnenforceableError:
            continue


def is_ambiguous(text, grammar):
    """Tags have no quotes, so such a string may be read as another type that its schema allows."""
    try:
        json.loads(AS_PYTHON.get(text.strip(), text))
    except ValueError:
        return text[:1] in ("[", "{") or grammar.syntax.tags.after_value in text
    return True


def fits_in_tags(value, grammar):
    """JSON can spell keys, such as `a>b`, that no tag can."""
    return all(
        re.fullmatch(ANY_KEY, key) and not (isinstance(member, str) and is_ambiguous(member, grammar))
        for key, member in value.items()
    )


def has_plain_keys(value):
    if isinstance(value, dict):
        return all(re.fullmatch(ELEMENT_KEY, key) and has_plain_keys(member) for key, member in value.items())
    return not isinstance(value, list) or all(map(has_plain_keys, value))


@pytest.mark.parametrize("seed", range(SCHEMAS))
def test_a_walk_ends_fits_and_reads_back(seed):
    source, schema, grammars = enforceable(seed)
    validator = jsonschema.Draft202012Validator(schema)
    tagged = [grammar for grammar in grammars if grammar.syntax and grammar.syntax.tags]
    nested = [grammar for grammar in grammars if grammar.syntax and grammar.syntax.namespace]
    own = [*nested, *tagged, *(grammar for grammar in grammars if grammar.syntax and grammar.syntax.quote)]
    for walked in (*own, source.choice([grammar for grammar in grammars if grammar not in own])):
        text = walked.walk(source, freely=source.choice([40, 80]))
        validator.validate(value := walked.read(text))
        assert walked.read(*text) == value
    for grammar in grammars:
        text = grammar.text_of(value)
        if grammar in nested:  # where "", [] and {} are one text, as are 1 and "1"
            if has_plain_keys(value):
                validator.validate(grammar.read(text))
        elif grammar not in tagged or fits_in_tags(value, grammar):
            assert grammar.read(text) == value, text
