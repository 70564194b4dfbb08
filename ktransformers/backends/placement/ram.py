"""How much fits in RAM."""

import sys
from typing import NamedTuple

from kt_machine.formatting import format_bytes
from kt_machine.memory import Memory
from ktransformers.errors import MachineError, RequestError

USEFUL_CONTEXT = 4096  # with room for fewer tokens, it is better to leave some experts on disk
_WORKING_BYTES = 200_000_000  # the interpreter and the tokenizer
_CACHE_SHARE = 0.9  # of what the weights leave; the rest is for other programs
_STATE_SHARE = 0.25  # of the cache, at most, for the recurrent state of more than one sequence
_MIN_SNAPSHOTS = 2  # that a conversation needs, or each of its turns is computed from the start
_MIN_CONTEXT = 256
_FRUGAL_CONTEXT = 32768  # where memory has other uses: for mapped experts, or for other models


class Footprint(NamedTuple):
    """In bytes."""

    weights: int
    mappable: int  # the routed experts among them, which can stay in their files
    activations: int  # and what is reserved for sliding windows
    per_token: int
    per_sequence: int

    @property
    def loaded(self) -> int:
        """With every weight in memory, for one sequence and before any KV cache."""
        return self.weights + self.activations + _WORKING_BYTES + self.per_sequence


class Capacity(NamedTuple):
    context: int  # tokens in one sequence
    cache_tokens: int  # in all sequences together
    sequences: int
    maps_experts: bool  # all of them, so that the page cache can keep the busiest of every layer


def ways_to_fit(memory: Memory, needed: int) -> str:
    smaller = "a smaller quantization (for float weights, --quantize q4_k)."
    return f"{memory.how_to_get_more} Or use {smaller}" if needed < memory.total else f"Use {smaller}"


def check_context(context: int | None, trained_context: int) -> None:
    if context is not None and context > trained_context:
        raise RequestError(
            f"A context of {context:,} tokens is more than the model's {trained_context:,}. Ask for that or less.",
            "context",
        )


def fit_in_memory(
    memory: Memory,
    needs: Footprint,
    trained_context: int,
    context: int | None,
    max_num_seqs: int,
    is_shared: bool = False,
) -> Capacity:
    per_token = max(1, needs.per_token)
    wanted = (context or min(trained_context, _FRUGAL_CONTEXT)) * per_token
    room = int((memory.available - needs.loaded) * _CACHE_SHARE)
    mapped = needs.mappable if room < (context or min(trained_context, USEFUL_CONTEXT)) * per_token else 0
    if mapped or is_shared:
        # The KV cache and the states get no more than they need.
        states = max(_MIN_SNAPSHOTS, int(wanted * _STATE_SHARE) // max(1, needs.per_sequence))
        caches = wanted + min(max_num_seqs - 1, states) * needs.per_sequence
        room = min(caches, int((memory.available - needs.loaded + mapped) * _CACHE_SHARE))
    if room < (smallest := min(_MIN_CONTEXT, context or trained_context) * per_token):
        needed, even = needs.loaded - mapped + smallest, ", even with its experts left on disk" if mapped else ""
        raise MachineError(
            f"The model needs {format_bytes(needed)} of memory{even}, but {format_bytes(memory.available)} is "
            f"available. {ways_to_fit(memory, needed)}"
        )
    if context is not None and context > room // per_token:
        raise MachineError(
            f"A context of {context:,} tokens needs {format_bytes(context * per_token)} of KV cache, "
            f"but the memory beside the weights holds {room // per_token:,} tokens. Ask for that or less."
        )
    if mapped or is_shared:
        spare = max(0, room - wanted)
    else:
        spare = int(min(room * _STATE_SHARE, room - (context or 0) * per_token, room - smallest))
    more = min(max_num_seqs - 1, spare // needs.per_sequence) if needs.per_sequence else max_num_seqs - 1
    cache_tokens = (room - more * needs.per_sequence) // per_token if needs.per_token else sys.maxsize
    return Capacity(context or min(trained_context, cache_tokens), cache_tokens, 1 + more, bool(mapped))
