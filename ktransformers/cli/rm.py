from typing import Annotated

import typer


def rm(model: Annotated[str, typer.Argument(help="A name or a hub id that `kt list` shows.")]) -> None:
    """Delete a downloaded model."""
    from kt_machine.formatting import format_bytes
    from ktransformers.checkpoint.source.removal import remove
    from ktransformers.cli.table import one_line

    hub_id, freed, left = remove(model)
    print(one_line(f"Deleted {hub_id}, which freed {format_bytes(freed)}."))
    if left:
        print(one_line(f"Still in the cache from that repository: {', '.join(left)}"))
