"""Measures a server on loopback: a second turn, several streams, a stream beside a long prompt, and a soak.

Run it on an idle machine.
"""

import argparse
import asyncio
import json
import random
import re
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import httpx
from prometheus_client.parser import text_string_to_metric_families

HISTORY_TOKENS, CONTEXT, STREAMS = 4000, 8192, 8
SOAK_REQUESTS, SOAK_CLIENTS = 2000, 32
WORDS = " ".join(topics.values()).split()
Json = dict[str, Any]


@contextmanager
def serving(model: str, *flags: str) -> Iterator[str]:
    command = [str(Path(sysconfig.get_path("scripts"), "kt")), "serve", model, "--port", "0", *flags]
    with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "log")).open("w") as sink:
        server = subprocess.Popen(command, stderr=sink)
        try:
            while not (ready := re.search(r"Ready at (\S+)/v1", log.read_text())):
                if server.poll() is not None:
                    sys.exit(log.read_text())
                time.sleep(0.1)
            yield ready[1]
        finally:
            server.terminate()
            server.wait()
        if "Traceback" in log.read_text():
            sys.exit(log.read_text())


def text(words: int, source: random.Random) -> str:
    start = source.randrange(len(WORDS) - words)
    return f"{source.randrange(10**9)}. {' '.join(WORDS[start : start + words])}"


def chat(*turns: str, **more: object) -> Json:
    messages = [{"role": ("user", "assistant")[index % 2], "content": turn} for index, turn in enumerate(turns)]
    return {"messages": messages, "temperature": 0, "ignore_eos": True, **more}


async def stream(
    http: httpx.AsyncClient, body: Json, times: list[float] | None = None
) -> tuple[list[float], str, Json]:
    """When each piece came, from the start; their text; and the usage."""
    times, pieces, start = [] if times is None else times, [], time.perf_counter()
    usage: Json = {}
    body = body | {"stream": True, "stream_options": {"include_usage": True}}
    async with http.stream("POST", "/v1/chat/completions", json=body) as response:
        async for line in response.raise_for_status().aiter_lines():
            if line.startswith("data: {"):
                chunk = json.loads(line[6:])
                usage = chunk["usage"] or usage
                if chunk["choices"] and (piece := chunk["choices"][0]["delta"].get("content")):
                    times.append(time.perf_counter() - start)
                    pieces.append(piece)
    return times, "".join(pieces), usage


async def long_text(http: httpx.AsyncClient, source: random.Random) -> str:
    """Of about HISTORY_TOKENS, by the density of a part of it. Its beginning is new to the server."""
    words = text(HISTORY_TOKENS, source).split()[1:]
    sample = (await stream(http, chat(" ".join(words[::8]), max_tokens=1)))[2]["prompt_tokens"]
    empty = (await stream(http, chat("", max_tokens=1)))[2]["prompt_tokens"]
    return f"{source.randrange(10**9)}. {' '.join(words[: HISTORY_TOKENS * len(words[::8]) // (sample - empty)])}"


async def second_turn(http: httpx.AsyncClient, source: random.Random) -> Json:
    history = await long_text(http, source)
    cold, answer, usage = await stream(http, chat(history, max_tokens=32))
    warm = (await stream(http, chat(history, answer, "Say that again in five words.", max_tokens=4)))[0]
    return {"tokens": usage["prompt_tokens"], "cold": cold[0], "warm": warm[0], "ratio": cold[0] / warm[0]}


async def several_streams(http: httpx.AsyncClient, source: random.Random) -> Json:
    async def rate(count: int) -> float:
        start = time.perf_counter()
        answers = await asyncio.gather(*(stream(http, chat(text(20, source), max_tokens=256)) for _ in range(count)))
        return float(sum(usage["completion_tokens"] for *_, usage in answers)) / (time.perf_counter() - start)

    one, several = await rate(1), await rate(STREAMS)
    return {"one": one, "several": several, "ratio": several / one}


async def beside_a_prompt(http: httpx.AsyncClient, source: random.Random) -> Json:
    times: list[float] = []
    prompt = await long_text(http, source)
    running = asyncio.create_task(stream(http, chat("Tell me a very long story.", max_tokens=2000), times))
    while len(times) < 8:
        await asyncio.sleep(0.01)
    usage = (await stream(http, chat(prompt, max_tokens=1)))[2]
    running.cancel()
    return {"tokens": usage["prompt_tokens"], "longest wait": max(after - before for before, after in pairwise(times))}


async def metrics(http: httpx.AsyncClient) -> dict[str, float]:
    samples = (
        s for family in text_string_to_metric_families((await http.get("/metrics")).text) for s in family.samples
    )
    totals: dict[str, float] = {}
    for sample in samples:
        name = f"{sample.name} {sample.labels.get('status', '')}".strip()
        totals[name] = totals.get(name, 0) + sample.value
    return totals


def in_other_protocols(messages: list[Json], tokens: int) -> dict[str, Json]:
    """Each has a grammar, and none the same as the one before."""
    schema = {"type": "object", "properties": {f"k{random.randrange(10**6)}": {"type": "integer"}}}
    as_json = {"format": {"type": "json_schema", "name": "answer", "schema": schema}}
    tool = {"tools": [{"name": "f", "input_schema": schema}], "tool_choice": {"type": "any"}}
    return {
        "/v1/responses": {"input": messages, "max_output_tokens": tokens, "text": as_json},
        "/v1/messages": {"messages": [{"role": "user", "content": "Call it."}], "max_tokens": tokens, **tool},
        "/api/chat": {"messages": messages, "options": {"num_predict": tokens}, "format": schema},
    }


async def soak(http: httpx.AsyncClient, source: random.Random) -> bool:
    shared, left = [text(60, source) for _ in range(4)], iter(range(SOAK_REQUESTS))
    outcomes: Counter[str] = Counter()
    memory = []

    async def one(kind: str) -> object:
        body = chat(source.choice(shared) + text(10, source), max_tokens=source.randint(1, 8))
        if kind == "stream":
            return "error" if not (await stream(http, body))[2] else 200
        if kind == "other protocol":
            route, other = source.choice(list(in_other_protocols(body["messages"], body["max_tokens"]).items()))
            response = await http.post(route, json=other | {"stream": source.random() < 0.5})
            return "error" if re.search(r'"error": ?["{]', response.text) else response.status_code
        if kind == "disconnect":
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(stream(http, body | {"max_tokens": 10_000}), source.expovariate(1))
            return "left"
        if kind == "bad body":
            whole = json.dumps(body).encode()
            spoilt = source.choice([whole[: source.randrange(len(whole))], b"[" * 999, whole.replace(b"user", b"who")])
            headers = {"content-type": "application/json"}
            return (await http.post("/v1/chat/completions", content=spoilt, headers=headers)).status_code
        return (
            await http.post("/v1/chat/completions", json=chat(text(3000, source)) if kind == "overflow" else body)
        ).status_code

    async def client() -> None:
        for number in left:
            kind = source.choice(
                ["whole", "stream", "other protocol", "other protocol", "disconnect", "overflow", "bad body"]
            )
            outcomes[f"{kind}: {await one(kind)}"] += 1
            if number % (SOAK_REQUESTS // 10) == SOAK_REQUESTS // 10 - 1:
                memory.append(round((await metrics(http))["process_resident_memory_bytes"] / 1e6))

    await asyncio.gather(*(client() for _ in range(SOAK_CLIENTS)))
    await asyncio.sleep(3)  # for the last disconnects to be noticed
    after = await metrics(http)
    held = {name: after[f"kt_{name}"] for name in ("kv_used_tokens", "requests_running", "requests_waiting")}
    print(f"Soak: {dict(sorted(outcomes.items()))}\n  Afterwards: {held}\n  MB after each tenth: {memory}")
    expected = {
        "whole: 200",
        "stream: 200",
        "other protocol: 200",
        "disconnect: left",
        "overflow: 400",
        "bad body: 400",
    }
    return outcomes.keys() == expected and not any(held.values()) and "kt_requests_total 500" not in after


async def measure(url: str, rounds: int) -> None:
    source = random.Random(0)
    async with httpx.AsyncClient(base_url=url, timeout=600, trust_env=False) as http:
        measures: dict[str, Callable[[httpx.AsyncClient, random.Random], Any]] = {
            "A second turn, in seconds to the first token": second_turn,
            f"{STREAMS} streams, in tokens a second": several_streams,
            "A stream beside a long prompt, in seconds": beside_a_prompt,
        }
        for name, run in measures.items():
            results = [await run(http, source) for _ in range(rounds)]
            columns = {key: [result[key] for result in results] for key in results[0]}
            figures = (
                f"{key} {statistics.median(all):.4g} ({min(all):.4g} to {max(all):.4g})" for key, all in columns.items()
            )
            print(f"{name}: {', '.join(figures)}", flush=True)


async def endure(url: str) -> bool:
    async with httpx.AsyncClient(base_url=url, timeout=600, trust_env=False) as http:
        return await soak(http, random.Random(0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--rounds", type=int, default=3, help="0 leaves only the soak")
    options = parser.parse_args()
    if options.rounds:
        with serving(options.model, "--context", str(CONTEXT), "--speculate", "off") as url:
            asyncio.run(measure(url, options.rounds))
    # A small context, so that the prefix cache reaches its bound early, and memory has time to show a leak.
    with serving(options.model, "--context", "256") as url:
        if not asyncio.run(endure(url)):
            sys.exit("error: The soak had a failure, or left something behind.")


if __name__ == "__main__":
    main()
