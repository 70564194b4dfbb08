"""Refuses an adapter whose model is not the one that is served, though their shapes agree."""

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.checkpoint.gguf.conversion import original_rows
from ktransformers.checkpoint.lora.adapter import CONFIG_FILE, FINGERPRINT_FILE, MERGE_IT, Adapter
from ktransformers.checkpoint.lora.fingerprint import mismatch
from ktransformers.checkpoint.lora.model_names import names_differ
from ktransformers.checkpoint.name_table import our_name
from ktransformers.checkpoint.rounding import within_rounding
from ktransformers.checkpoint.tensor import Tensor
from ktransformers.errors import ModelError

_FLOATS_AT_ONCE = 1 << 22


def check_identity(adapter: Adapter, checkpoint: Checkpoint, model: str) -> None:
    found = mismatch(adapter, checkpoint)
    rename = f"correct base_model_name_or_path in its {CONFIG_FILE}."
    if found == "merged":
        anyway = "" if adapter.fingerprint else f" If that is this one, {rename}"
        raise ModelError(
            f"{adapter} is already merged into {model}, whose weights hold its change, so it would be applied twice. "
            f"Serve this model without the adapter, or the adapter with the model that it was trained on.{anyway}"
        )
    if found:
        anyway = f"To use it here all the same, delete its {FINGERPRINT_FILE}."
        raise for_another(adapter, model, "their weights differ", anyway)
    if not adapter.fingerprint and names_differ(adapter.base or "", model):
        raise for_another(adapter, model, "their names differ", f"If they are one model, {rename}")
    for name, copy in adapter.copies.items():
        _check_copy(adapter, name, copy, checkpoint, model)


def for_another(adapter: Adapter, model: str, evidence: str, anyway: str = "") -> ModelError:
    base = adapter.base or "another model"
    if base == model or base.rstrip("/").endswith(f"/{model}") or model.endswith(f"/{base}"):
        made = f"was made for another model of the name {model}"
    else:
        made = f"was made for {base:.200}, and not for {model}"
    return ModelError(f"{adapter} {made}: {evidence}. Serve it with its own model. {anyway}".strip())


def _check_copy(adapter: Adapter, name: str, copy: Tensor, checkpoint: Checkpoint, model: str) -> None:
    """Every adapter shares the model's tensors, so a copy can only be served if it changes nothing."""
    ours = our_name(name)
    own = checkpoint.tensors.get("token_embd.weight" if ours == "output.weight" and ours not in checkpoint else ours)
    if own is None or own.shape != copy.shape or not _is_copy(copy, own, checkpoint):
        raise ModelError(
            f"{adapter} has a whole {name:.200} that is not {model}'s own, but only LoRA on linear layers can be "
            f"served. Either that was trained too, or this is another model. {MERGE_IT}"
        )


def _is_copy(copy: Tensor, own: Tensor, checkpoint: Checkpoint) -> bool:
    """Every row is read, since a new token changes only one."""
    _, rows, columns = own.stack_shape
    if (order := original_rows(checkpoint, own.name, own.shape[0])) is not None:
        moved, values = copy.floats()[order].reshape(rows, columns), own.floats().reshape(rows, columns)
        return bool(within_rounding(moved, values, copy.type, own.type).all())
    step = max(1, _FLOATS_AT_ONCE // columns)
    return all(
        within_rounding(copy.row_floats(0, at, count), own.row_floats(0, at, count), copy.type, own.type).all()
        for at, count in ((at, min(step, rows - at)) for at in range(0, rows, step))
    )
