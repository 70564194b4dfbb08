"""Identifies a run. Checkpoints store these digests, so changing one stops unfinished runs from resuming."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import asdict

from ktransformers.backends.cpu.packing import bytes_by_format
from ktransformers.chat.request import Chat
from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.checkpoint.lora.fingerprint import model_fingerprint
from ktransformers.loading.training import TrainingPlan
from ktransformers.training.arguments import TrainingArguments
from ktransformers.training.formats import PlainText, Record

_LINEAR = re.compile(r"blk\.\d+\.(attn_(q|q_b|v|qkv|output)|ffn_down(_shexp)?)\.weight")
# No example can set these, but they are in the digest.
_CONSTANT = {"tool_choice": "auto", "parallel_calls": True, "continues": False}
_UNSET = dict.fromkeys(("callable", "schema", "thinking", "effort"))


def identity_of(
    plan: TrainingPlan, training: Sequence[Record], held_out: Sequence[Record], args: TrainingArguments
) -> dict[str, object]:
    """The keys are shown to the user when a value differs."""
    return {
        "MODEL": _digest(model_fingerprint(plan.checkpoint)),
        # Not the tokens, since some templates print today's date.
        "--data": _digest_of_records(training),
        "held-out set": _digest_of_records(held_out),
        "quantization of the experts": _digest(bytes_by_format(plan.packings)),
        "fine-tune or quantization of MODEL": _digest_of_linears(plan.checkpoint),
        **{f"--{key}".replace("_", "-"): value for key, value in asdict(args).items()},
    }


def _digest_of_records(records: Sequence[Record]) -> str:
    return _digest([r if isinstance(r, PlainText) else (_fields_of(r.chat), r.answers) for r in records])


def _fields_of(chat: Chat) -> dict[str, object]:
    """By name, so that a new field of a chat changes no digest."""
    tools = [
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters, "strict": False}
        for tool in chat.tools
    ]
    return (
        {"messages": chat.messages, "tools": tools, "template_variables": chat.template_variables} | _CONSTANT | _UNSET
    )


def _digest_of_linears(checkpoint: Checkpoint) -> str:
    """Merging a LoRA changes these, and leaves the model's mark as it was."""
    names = sorted(filter(_LINEAR.fullmatch, checkpoint.tensors))
    return hashlib.sha256(
        b"".join(checkpoint.tensors[name].rows(0, 0, 1).codes.tobytes() for name in names)
    ).hexdigest()


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
