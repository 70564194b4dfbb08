"""Decode speed through HTTP with speculation, as a ratio to the same requests without it. Run it on an idle machine."""

import argparse
import asyncio
import colorsys
import inspect
import statistics
import sys
from collections.abc import Callable

import httpx
from serving import STREAMS, Json, chat, metrics, serving, stream

_TOPICS = ("the sea", "bread", "old maps", "bees", "the first railways", "chess", "volcanoes", "sleep", "glass")


def edit(number: int) -> list[Json]:
    functions = colorsys.rgb_to_yiq, colorsys.rgb_to_hls, colorsys.hls_to_rgb, colorsys.rgb_to_hsv, colorsys.hsv_to_rgb
    first, second = (functions[(number + more) % len(functions)] for more in range(2))
    file = f"```python\n{inspect.getsource(first)}\n{inspect.getsource(second)}```"
    task = f"Rename the function {first.__name__} to convert. Change nothing else, and return the whole file."
    return [chat(f"{file}\n\n{task}", max_tokens=512, ignore_eos=False)]


def prose(number: int, count: int = 1) -> list[Json]:
    topics = (_TOPICS[(number + more) % len(_TOPICS)] for more in range(count))
    sampling = {"max_tokens": 256, "temperature": 0.7, "seed": number, "ignore_eos": False}
    return [chat(f"Write an essay about {topic}.", **sampling) for topic in topics]


WORKLOADS: dict[str, tuple[Callable[[int], list[Json]], float]] = {
    "Returning a file with a small edit": (edit, 1.7),
    "Free prose": (prose, 0.97),
    f"{STREAMS} streams of prose": (lambda number: prose(number, STREAMS), 0.97),
}


async def decode(http: httpx.AsyncClient, bodies: list[Json]) -> tuple[float, list[str]]:
    """Tokens a second from the first one on, and the texts."""
    times, texts, usages = zip(*await asyncio.gather(*(stream(http, body) for body in bodies)), strict=True)
    seconds = max(own[-1] for own in times) - min(own[0] for own in times)
    return (sum(usage["completion_tokens"] for usage in usages) - 1) / seconds, list(texts)


async def measure(urls: list[str], rounds: int) -> None:
    on, off = (httpx.AsyncClient(base_url=url, timeout=600, trust_env=False) for url in urls)
    print("| Workload | Without | With | Ratio | Target | Drafted tokens accepted |", "|---" * 6 + "|", sep="\n")
    for name, (bodies, target) in WORKLOADS.items():
        before, rates = await metrics(on), []
        for number in range(rounds):
            found = {http: await decode(http, bodies(number)) for http in ((on, off), (off, on))[number % 2]}
            if found[on][1] != found[off][1]:
                sys.exit(f"error: Speculation changed an answer:\n{found[off][1]}\n{found[on][1]}")
            rates.append((found[off][0], found[on][0], found[on][0] / found[off][0]))
        after, (plain, drafting, ratios) = await metrics(on), zip(*rates, strict=True)
        accepted, drafted = (
            after[key] - before[key] for key in ("kt_accepted_tokens_total", "kt_drafted_tokens_total")
        )
        speeds = f"{statistics.median(plain):.0f} | {statistics.median(drafting):.0f}"
        ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"| {name} | {speeds} | {ratio} | {target} | {accepted:,.0f} of {drafted:,.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    with serving(options.model) as on, serving(options.model, "--speculate", "off") as off:
        asyncio.run(measure([on, off], options.rounds))


if __name__ == "__main__":
    main()
