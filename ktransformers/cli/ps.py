import os
from typing import Annotated, Any

import typer

from ktransformers.errors import MachineError

_HEADINGS = ("NAME", "STATE", "RAM", "GPU", "ON DISK", "REQUESTS", "UNLOADS", "ADAPTERS")


def ps(url: Annotated[str, typer.Argument(help="The server's address.")] = "http://127.0.0.1:10002") -> None:
    """Show the models of a running server."""
    import httpx

    from ktransformers.cli.table import print_table

    url = (url if "://" in url else f"http://{url}").rstrip("/").removesuffix("/v1")
    key = os.environ.get("KT_API_KEY", "").strip()
    if not (key.isascii() and key.isprintable()):
        raise MachineError("KT_API_KEY has a character that is not printable ASCII. Set it to the server's key.")
    try:
        response = httpx.get(f"{url}/status", headers={"authorization": f"Bearer {key}"} if key else {}, timeout=10)
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        raise MachineError(f"Cannot reach {url}: {error}. Check the address, or start `kt serve`.") from None
    if response.status_code == 401:
        raise MachineError(f"{url} wants its API key. Put that in KT_API_KEY.")
    try:
        rows = [_row(model) for model in response.json()["models"]]
    except (ValueError, LookupError, TypeError, AttributeError):
        raise MachineError(
            f"{url} answered {response.status_code} with no list of models. Give the address that `kt serve` prints."
        ) from None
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
