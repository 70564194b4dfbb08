"""Mistakes that a family's file could make, as changes to a sound graph, and what the doctor says of them."""

from dataclasses import replace
from unittest.mock import patch

from doctor import model_facts
from doctor.checks.prediction import check_prediction
from ktransformers.graph import ops
from ktransformers.loading import loader, scoring
from ktransformers.models import build_graph


def _each(kind, **changes):
    """Each change is a function of the field's old value."""

    def changed(op):
        return replace(op, **{name: change(getattr(op, name)) for name, change in changes.items()})

    return lambda graph: graph.with_ops(changed(op) if isinstance(op, kind) else op for op in graph.ops)


def _rope(change):
    return _each(ops.Attention, rope=lambda rope: replace(rope, **change(rope)))


def _routing(**rule):
    return _each(ops.Route, rule=lambda old: replace(old, **rule))


def _unscaled(head):
    def wrong(graph):
        scaled = (op for op in graph.ops if isinstance(op, ops.Linear | ops.Experts))
        chosen = {op for op in scaled if (graph.logits in op.outputs) == head}
        return graph.with_ops(replace(op, scale=1.0) if op in chosen else op for op in graph.ops)

    return wrong


WIRINGS = {
    "rope_layout": _rope(lambda rope: {"interleaved": not rope.interleaved}),
    "rope_half": _rope(lambda rope: {"frequencies": rope.frequencies[::2]}),
    # 10,000 is what a reader assumes if it misses the key.
    "rope_base": _rope(lambda rope: {"frequencies": tuple(1e4 ** (-i / 32) for i in range(32))}),
    "sigmoid_routing": _routing(scoring="sigmoid"),
    "raw_sigmoid_routing": _routing(scoring="sigmoid", normalize=False),
    "raw_softmax_routing": _routing(normalize=False),
    # Granite's is 1/64, and SmolLM2 has the usual 1/8. Each gets the other's.
    "attention_scale": _each(ops.Attention, scale=lambda scale: {1 / 8: 1 / 64, 1 / 64: 1 / 8}[scale]),
    "attention_scale_doubled": _each(ops.Attention, scale=lambda scale: 2 * scale),
    "embedding_scale": _each(ops.Embed, scale=lambda _: 1.0),
    "residual_scale": _unscaled(head=False),
    "expert_scale": _each(ops.Experts, scale=lambda scale: 2.5 * scale),
    "logit_scale": _unscaled(head=True),
    "window": _each(ops.Attention, window=lambda _: 64),
}


def verdict(model, wiring=None):
    """The finding of model.prediction, from this process, where the graph can be changed."""
    change = WIRINGS[wiring] if wiring else lambda graph: graph
    with (
        patch.object(loader, "build_graph", lambda checkpoint: change(build_graph(checkpoint))),
        patch.object(model_facts, "run_probe", lambda _, *arguments, timeout: scoring.probe(*arguments)),
    ):
        return check_prediction(model_facts.score_model(str(model), None))
