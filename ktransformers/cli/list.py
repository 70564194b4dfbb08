import json
from datetime import datetime, timezone
from pathlib import Path

from ktransformers.cli.options import AsJson
from ktransformers.errors import ModelError


def list(as_json: AsJson = False) -> None:
    """List the downloaded models."""
    from kt_machine.formatting import format_bytes
    from ktransformers.checkpoint.source.hub_cache import cache_folder
    from ktransformers.checkpoint.source.inventory import cached_models
    from ktransformers.checkpoint.source.short_names import name_among
    from ktransformers.cli.table import print_table

    models = cached_models()
    entries = [
        {
            "name": name_among(model, models),
            "id": str(model.hub_id),
            "size": model.size,
            "modified": datetime.fromtimestamp(model.modified, timezone.utc).isoformat(timespec="seconds"),
            "status": _status(model.path),
            "path": model.path and str(model.path),
        }
        for model in models
    ]
    if as_json:
        print(json.dumps(entries, indent=2))
    elif not models:
        print(f"There are no models in {cache_folder()}. `kt pull org/name` downloads one.")
    else:
        rows = (
            (
                str(entry["name"]),
                format_bytes(model.size),
                f"{datetime.fromtimestamp(model.modified):%Y-%m-%d}",
                *(str(entry[key]) for key in ("status", "id")),
            )
            for model, entry in zip(models, entries, strict=True)
        )
        print_table(("NAME", "SIZE", "MODIFIED", "STATUS", "HUB ID"), rows)


def _status(path: Path | None) -> str:
    """By the family alone, which is quick, and tells most of other programs' models apart."""
    from ktransformers.checkpoint.checkpoint import Checkpoint, config_in
    from ktransformers.models import family_of

    if not path:
        return "unfinished"
    try:
        family_of(config_in(path) if path.is_dir() else Checkpoint.open(path).config)
    except ModelError:
        return "unsupported"
    return "ready"
