"""What one answer may be. Its parser and its grammar are both made from this, so that they agree."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ktransformers.chat.schema.normal_form import ANY_OBJECT_SCHEMA, NormalSchema
from ktransformers.chat.think_tags import THINK, ThinkTags

THINK_START, THINK_END = THINK.start, THINK.end


@dataclass(frozen=True)
class Arguments:
    schema: NormalSchema = ANY_OBJECT_SCHEMA
    enforced: bool = False  # otherwise they are any object, and the schema only gives the types of tagged values


@dataclass(frozen=True)
class OutputSpec:
    reasoning: Literal["none", "possible", "open"] = "none"  # open, if the prompt has begun it
    continues: bool = False  # the prompt has begun the answer itself
    offered: Sequence[str] = ()  # the tools that the prompt names
    must_call: bool = False
    parallel_calls: bool = True
    tools: Mapping[str, Arguments] = field(default_factory=dict)  # those that may be called
    schema: NormalSchema | None = None
    think: ThinkTags = THINK

    @property
    def may_be_json(self) -> bool:
        return self.schema is not None and not self.must_call

    @property
    def may_be_prose(self) -> bool:
        return self.schema is None and not self.must_call
