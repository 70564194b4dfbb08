import json
from typing import Annotated, Any

import typer

_HEADINGS = ("NAME", "STATE", "RAM", "GPU", "ON DISK", "REQUESTS", "UNLOADS", "ADAPTERS")


def ps(url: Annotated[str, typer.Argument(help="The server's address.")] = "http://127.0.0.1:10002") -> None:
    """Show the models of a running server."""
    from ktransformers.cli.connection import Connection
    from ktransformers.cli.table import print_table

    server = Connection(url if "://" in url else f"http://{url}", "the API of ktransformers")
    with server.request("GET", "status") as response:
        rows = [_row(model) for model in json.loads(response.read())["models"]]
    print_table(_HEADINGS, rows)


def _row(model: dict[str, Any]) -> tuple[str, ...]:
    from kt_machine.formatting import format_bytes

    weights, engine = model.get("weights", {}), model.get("engine", {})
    sizes = (format_bytes(size) if (size := weights.get(place)) else "" for place in ("ram", "gpu", "mapped"))
    counts = {"running": engine.get("running", 0), "waiting": engine.get("waiting", 0) + model["waiting_to_load"]}
    requests = ", ".join(f"{count} {state}" for state, count in counts.items() if count) or "none"
    unloads = "" if model["state"] != "loaded" else _when(model["unloads_in"])
    return str(model["name"]), str(model["state"]), *sizes, requests, unloads, ", ".join(model["adapters"])


def _when(seconds: float | None) -> str:
    if seconds is None:
        return "never"
    return f"in {seconds:.0f} s" if seconds < 120 else f"in {seconds / 60:,.0f} min"
