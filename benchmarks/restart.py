"""The first token of a long conversation after a restart with --cache-dir, beside computing it. Use an idle machine."""

import argparse
import asyncio
import os
import random
import statistics
import sys
import tempfile
from pathlib import Path

import httpx
from serving import CONTEXT, chat, long_text, serving, stream


async def first_token(url: str, history: str | None, source: random.Random) -> tuple[float, str, str]:
    """Its seconds, the answer, and the history, which is made if there is none."""
    async with httpx.AsyncClient(base_url=url, timeout=600, trust_env=False) as http:
        history = history or await long_text(http, source)
        times, answer, _ = await stream(http, chat(history, max_tokens=16))
    return times[0], answer, history


def drop_from_page_cache(folder: str) -> None:
    os.sync()
    for file in Path(folder).glob("*/*"):
        with file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def one_round(model: str, source: random.Random) -> list[float]:
    """The seconds when it is computed, read from the page cache, and read from the disk."""
    seconds, answers, history = [], set(), None
    with tempfile.TemporaryDirectory(dir=".") as folder:
        for start in range(3):
            if start == 2:
                drop_from_page_cache(folder)
            with serving(model, "--context", str(CONTEXT), "--cache-dir", folder) as url:
                wait, answer, history = asyncio.run(first_token(url, history, source))
            seconds.append(wait)
            answers.add(answer)
    if len(answers) > 1:
        sys.exit(f"error: The cache changed the answer: {answers}")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--rounds", type=int, default=3)
    options, source = parser.parse_args(), random.Random(0)
    computed, *restored = zip(*(one_round(options.model, source) for _ in range(options.rounds)), strict=True)
    print(f"Computed: {statistics.median(computed):.2f} s")
    for name, seconds in zip(("the page cache", "the disk"), restored, strict=True):
        ratios = [cold / warm for cold, warm in zip(computed, seconds, strict=True)]
        sooner = f"{statistics.median(ratios):.1f} times sooner ({min(ratios):.1f} to {max(ratios):.1f})"
        print(f"From {name}: {statistics.median(seconds):.3f} s, {sooner}. The target is 20.")


if __name__ == "__main__":
    main()
