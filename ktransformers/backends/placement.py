"""How much fits: a pure function of the graph and the machine's facts."""

from typing import NamedTuple

from doctor.checks.memory import more_memory
from doctor.facts.memory import Memory
from doctor.finding import format_bytes
from ktransformers.errors import MachineError, RequestError

_WORKING_BYTES = 200_000_000  # the interpreter, the tokenizer and a step's activations
_CACHE_SHARE = 0.9  # of what the weights leave; the rest is for other programs
_SMALLEST_CONTEXT = 256


class Capacity(NamedTuple):
    context: int  # tokens in one sequence
    cache_tokens: int  # in all sequences together


def fit_in_memory(
    memory: Memory, weight_bytes: int, bytes_per_token: int, trained_context: int, context: int | None
) -> Capacity:
    if context is not None and context > trained_context:
        raise RequestError(
            f"A context of {context:,} tokens is more than the model's {trained_context:,}. Ask for that or less.",
            "context",
        )
    cache_tokens = int((memory.available - weight_bytes - _WORKING_BYTES) * _CACHE_SHARE) // bytes_per_token
    if cache_tokens < min(_SMALLEST_CONTEXT, context or trained_context):
        needed = weight_bytes + _WORKING_BYTES + _SMALLEST_CONTEXT * bytes_per_token
        raise MachineError(
            f"The model needs {format_bytes(needed)} of memory, but {format_bytes(memory.available)} is available. "
            f"{more_memory(memory)} Or use a smaller quantization: --quantize q4_k converts float weights."
        )
    if context is not None and context > cache_tokens:
        raise MachineError(
            f"A context of {context:,} tokens needs {format_bytes(context * bytes_per_token)} of KV cache, "
            f"but the memory beside the weights holds {cache_tokens:,} tokens. Ask for that or less."
        )
    return Capacity(context or min(trained_context, cache_tokens), cache_tokens)
