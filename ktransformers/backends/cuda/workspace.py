"""Where a step's values and each op's temporaries lie in VRAM. Nothing is allocated once a model has loaded."""

from typing import NamedTuple

from ktransformers.backends.cuda.schedule import Schedule
from ktransformers.graph import ops
from ktransformers.graph.ops import Op, Value
from ktransformers.runner.step import MAX_NUM_SEQS

MAX_GRAPH_TOKENS = MAX_NUM_SEQS  # up to here, no launch depends on the routing
SLICE_COLUMNS = 32  # a matmul's input is padded to these
ATTENTION_PARTIAL_BYTES = 12 << 20  # enough to split a few rows' keys among all of a large GPU
ABSORBED_TOKENS, EXPANDED_KEYS = 128, 1024  # that MLA's two forms take at a time
INDEX_SCORES = 1 << 24  # that an indexer holds at a time. A float32 can name no more entries than this
ALIGNMENT = 256


class Workspace(NamedTuple):
    """Offsets in bytes. A split value lies within its source, and the last op's result is in pinned RAM."""

    values: dict[Value, int]
    scratch: dict[Op, range]
    size: int


def plan_workspace(schedule: Schedule, tokens: int) -> Workspace:
    """For steps of up to so many tokens. Each value takes the first gap that fits it."""
    source = {part: op.x for op in schedule.ops if isinstance(op, ops.Split) for part in op.outputs}
    last_reader = {source.get(value, value): op for op in schedule.ops for value in schedule.reads(op)}
    alive: dict[object, range] = {}
    values, scratch, size = {}, {}, 0

    def place(owner: object, wanted: int) -> range:
        nonlocal size
        start = 0
        for taken in sorted(alive.values(), key=lambda taken: taken.start):
            if start + wanted <= taken.start:
                break
            start = padded(taken.stop, ALIGNMENT)
        alive[owner], size = range(start, start + wanted), max(size, start + wanted)
        return alive[owner]

    for value in schedule.inputs:
        values[value] = place(value, 4 * tokens * value.dim).start
    for op in schedule.ops:
        written = [value for value in op.outputs if value not in source and value is not schedule.result]
        for value in written:
            # The places of a route's choices follow its rows.
            values[value] = place(value, (6 if isinstance(op, ops.Route) else 4) * tokens * value.dim).start
        scratch[op] = place(op, _scratch_bytes(op, tokens) + 16 * ALIGNMENT)
        touched = {source.get(value, value) for value in (*schedule.reads(op), *written)} - {*schedule.exports}
        for owner in (op, *(value for value in touched if last_reader.get(value, op) is op)):
            del alive[owner]
    return Workspace(values, scratch, size)


def padded(count: int, step: int) -> int:
    return count + -count % step


def _scratch_bytes(op: Op, tokens: int) -> int:
    match op:
        case ops.Linear():
            rank = max((lora.a.shape[0] for projection in op.projections for lora in projection.loras), default=0)
            return 4 * tokens * rank + max(_input_bytes(tokens, op.x.dim), _input_bytes(tokens, rank))
        case ops.GroupedLinear():
            return _input_bytes(tokens * op.weight.shape[0], op.weight.shape[2])
        case ops.Experts():
            choices, hidden = tokens * op.top_k, op.down.weight.shape[2]
            terms = max(tokens, min(tokens, MAX_GRAPH_TOKENS) * op.top_k) * op.outputs[0].dim
            inputs = _input_bytes(tokens, op.x.dim) + _input_bytes(choices, hidden)
            return inputs + 4 * (terms + choices * (hidden + 1) + op.count)
        case ops.Attention():
            return 4 * tokens * (op.queries.dim + op.queries.dim // op.head_dim) + ATTENTION_PARTIAL_BYTES
        case ops.SparseAttention():
            return 4 * tokens * (op.queries.dim // op.head_dim) + ATTENTION_PARTIAL_BYTES
        case ops.Indexer():
            return 4 * INDEX_SCORES
        case ops.Mla():
            (heads, rank, nope_dim), value_dim, few = op.w_uk.shape, op.w_uv.shape[1], min(tokens, ABSORBED_TOKENS)
            inputs = 4 * few * (heads * padded(max(rank, nope_dim), SLICE_COLUMNS) + 1)
            absorbed = 8 * few * op.absorbed_dim + inputs + ATTENTION_PARTIAL_BYTES
            transposed = 6 * heads * rank * padded(nope_dim, 16)
            keys = EXPANDED_KEYS * (4 * rank + 2 * heads * (nope_dim + value_dim)) + _input_bytes(EXPANDED_KEYS, rank)
            return 4 * tokens * heads * (op.rope_dim + 1) + max(absorbed, transposed + keys)
        case ops.GatedDelta():
            return 4 * tokens * op.rule.convolution.shape[0]
    return 0


def _input_bytes(rows: int, columns: int) -> int:
    """A matmul's copy of its input: in float16 with a scale, or in float32 if it only needs padding."""
    return rows * (4 + (4 if columns % SLICE_COLUMNS else 2) * padded(columns, SLICE_COLUMNS))
