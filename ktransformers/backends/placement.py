"""How much fits: a pure function of the graph and the machine's facts."""

from typing import NamedTuple

from doctor.checks.memory import more_memory
from doctor.facts.memory import Memory
from doctor.finding import format_bytes
from ktransformers.errors import MachineError, RequestError

_WORKING_BYTES = 200_000_000  # the interpreter and the tokenizer
_CACHE_SHARE = 0.9  # of what the weights leave; the rest is for other programs
_STATE_SHARE = 0.25  # of the cache, at most, for the recurrent state of more than one sequence
_SMALLEST_CONTEXT = 256


class Footprint(NamedTuple):
    """In bytes."""

    weights: int
    mappable: int  # the routed experts among them, which can stay in their files
    activations: int
    per_token: int
    per_sequence: int

    def least(self, maps_experts: bool) -> int:
        fixed = self.weights - self.mappable * maps_experts + self.activations + _WORKING_BYTES
        return fixed + self.per_sequence


class Capacity(NamedTuple):
    context: int  # tokens in one sequence
    cache_tokens: int  # in all sequences together
    sequences: int
    maps_experts: bool


def fit_in_memory(
    memory: Memory, needs: Footprint, trained_context: int, context: int | None, most_sequences: int
) -> Capacity:
    if context is not None and context > trained_context:
        raise RequestError(
            f"A context of {context:,} tokens is more than the model's {trained_context:,}. Ask for that or less.",
            "context",
        )
    per_token = max(1, needs.per_token)
    smallest = min(_SMALLEST_CONTEXT, context or trained_context) * per_token
    for maps_experts in (False, True):
        room = int((memory.available - needs.least(maps_experts)) * _CACHE_SHARE)
        if room >= smallest:
            break
    else:
        even = ", even with its experts left on disk" if needs.mappable else ""
        raise MachineError(
            f"The model needs {format_bytes(needs.least(True) + smallest)} of memory{even}, but "
            f"{format_bytes(memory.available)} is available. "
            f"{more_memory(memory)} Or use a smaller quantization: --quantize q4_k converts float weights."
        )
    if context is not None and context > room // per_token:
        raise MachineError(
            f"A context of {context:,} tokens needs {format_bytes(context * per_token)} of KV cache, "
            f"but the memory beside the weights holds {room // per_token:,} tokens. Ask for that or less."
        )
    spare = int(min(room * _STATE_SHARE, room - (context or 0) * per_token, room - smallest))
    more = min(most_sequences - 1, spare // needs.per_sequence) if needs.per_sequence else most_sequences - 1
    cache_tokens = (room - more * needs.per_sequence) // per_token
    return Capacity(context or min(trained_context, cache_tokens), cache_tokens, 1 + more, maps_experts)
