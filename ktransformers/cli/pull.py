import os
import shlex
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from ktransformers.errors import ModelError

if TYPE_CHECKING:
    from ktransformers.checkpoint.source.hub_id import HubId
    from ktransformers.checkpoint.source.quantizations import Quantization
    from ktransformers.loading.pulling import Forecast

_HELP = "A hub id: org/name, org/name@revision or org/name-GGUF:Q4_K_M. Or a name from `kt list`, to update it."


def pull(model: Annotated[str, typer.Argument(help=_HELP)]) -> None:
    """Download a model, or compare a GGUF repository's quantizations."""
    from kt_machine.machine import Machine
    from ktransformers.checkpoint.source.inventory import cached_models
    from ktransformers.checkpoint.source.quantizations import quantizations_of
    from ktransformers.checkpoint.source.short_names import name_among
    from ktransformers.cli.loading import show_warnings
    from ktransformers.loading import pulling

    show_warnings()
    hub_id, machine = _hub_id_of(model), Machine()
    if not hub_id.quantization and len(choices := quantizations_of(hub_id)) > 1:
        print(f"Reading the headers of {len(choices)} quantizations of {hub_id}", file=sys.stderr)
        _print_choices(choices, pulling.forecasts(choices, machine))
        return
    path, models = pulling.pull(hub_id, machine), cached_models()
    name = next((name_among(own, models) for own in models if own.path and own.path.samefile(path)), str(hub_id))
    print(f"{hub_id} is downloaded. Run it with: kt serve {shlex.quote(name)}")


def _hub_id_of(model: str) -> "HubId":
    from ktransformers.checkpoint.source.hub_id import HubId
    from ktransformers.checkpoint.source.inventory import cached_models
    from ktransformers.checkpoint.source.short_names import did_you_mean, find, in_known_repo

    if model and os.path.lexists(model):
        raise ModelError(f"{model} is a path here, so there is nothing to download. Give it to `kt serve` as it is.")
    if hub_id := HubId.parse(model):
        return hub_id
    models = cached_models()
    if not (hub_id := cached.hub_id if (cached := find(model, models)) else in_known_repo(model, models)):
        raise ModelError(
            f"{model!r} is no hub id, and no name of a downloaded model.{did_you_mean(model, models)} "
            "A hub id has its owner, as in org/name or org/name-GGUF:Q4_K_M."
        )
    return hub_id


def _print_choices(choices: "list[Quantization]", forecasts: "list[Forecast]") -> None:
    from doctor.checks.model import decode_rate
    from kt_machine.formatting import format_bytes
    from ktransformers.cli.table import one_line, print_table

    pairs = list(zip(choices, forecasts, strict=True))
    possible = [choice for choice, forecast in pairs if forecast.fit != "refused"]
    if not possible:
        raise ModelError(one_line(f"None of the {len(choices)} quantizations can run. {forecasts[0].reason}"))
    rows = [
        (
            str(choice.hub_id.quantization),
            format_bytes(choice.size) if choice.size else "",
            forecast.fit,
            f"{forecast.context:,}" if forecast.context else "",
            f"{'under' if forecast.uses_gpu else 'about'} {decode_rate(forecast.seconds)}" if forecast.seconds else "",
            "downloaded" * choice.is_downloaded,
        )
        for choice, forecast in pairs
    ]
    print_table(("QUANTIZATION", "SIZE", "FITS", "CONTEXT", "TOKENS/S", ""), rows)
    print("\nSpeeds are estimates for a short context, and the fit is for the memory that is free now.")
    if any(forecast.uses_gpu for forecast in forecasts):
        print("A GPU's time is not estimated, so those speeds count only the CPU's share of the work.")
    for choice, forecast in pairs:
        if forecast.reason:
            print(one_line(f"{choice.hub_id.quantization}: {forecast.reason}"))
    fitting = [choice for choice, forecast in pairs if forecast.is_in_memory]
    which, example = ("the largest that fits", fitting[-1]) if fitting else ("the smallest", possible[0])
    print(one_line(f"Nothing was downloaded. For {which}, run: kt pull {shlex.quote(str(example.hub_id))}"))
