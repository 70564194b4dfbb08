"""Measures ktransformers and its peers in turn, round after round, on one GGUF file.

Run it on an idle machine. Only ratios within one run mean anything.
"""

import argparse
import json
import re
import statistics
import subprocess
import sysconfig
import time
import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import openai

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.models import build_graph

KT = Path(sysconfig.get_path("scripts")) / "kt"
PHASES = ("prefill", "decode")
PROMPT, GENERATE, REPETITIONS = 512, 128, 3
# A peer counts with its best setting in each column.
PEER_SETTINGS = {
    "ik_llama.cpp": ["-rtr 0", "-rtr 1", "-rtr 1 -thp 1 -muge 1 -mqkv 1 -rcache 1", "-rtr 1 -thp 1 -muge 1 -fa 0"],
    "llama.cpp": ["-fa 0", "-fa 1"],
}

Figures = dict[str, float]


def output_of(*command: object, with_log: bool = False) -> str:
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"{command[0]} failed:\n{result.stderr[-2000:]}")
    return result.stdout + result.stderr * with_log


def measure_ours(model: Path, threads: int, kt: Sequence[object] = (KT,), depth: int = 0) -> Figures:
    """Each phase's tokens a second, and their share of the roofline of `kt bench --profile`, which a GPU run lacks."""
    sizes = "--prompt", PROMPT, "--generate", GENERATE, "--depth", depth
    found = json.loads(
        output_of(*kt, "bench", model, "--threads", threads, *sizes, "--speculate", "off", "--profile", "--json")
    )
    rates = {phase: found[f"{phase}_tokens_per_second"] for phase in PHASES}
    limits = found.get("limits", {})
    return rates | {f"{phase} share": sum(ops.values()) * rates[phase] for phase, ops in limits.items()}


def measure_peer(program: Path, setting: str, model: Path, threads: int) -> Figures:
    sizes = "-p", PROMPT, "-n", GENERATE, "-r", REPETITIONS
    output = output_of(program, "-m", model, "-t", threads, *sizes, "-o", "json", *setting.split())
    rows = re.findall(r'"n_prompt": (\d+),.*?"avg_ts": ([\d.]+)', output, re.DOTALL)  # logs may be mixed in
    return {"prefill" if int(prompt) else "decode": float(rate) for prompt, rate in rows}


def measure_server(model: Path, threads: int) -> Figures:
    """As a user meets it: the official client, on the same cores, with default sampling and each token streamed."""
    command = [str(KT), "serve", str(model), "--threads", str(threads), "--port", "0", "--speculate", "off"]
    start = time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(line.split()[-1] for line in server.stderr or () if line.startswith("Ready at"))
            ready = time.perf_counter() - start
            client, durations = openai.OpenAI(base_url=url, api_key="none"), []
            ask: dict[str, Any] = {"model": "", "extra_body": {"ignore_eos": True}}
            client.completions.create(prompt=list(range(100, 100 + PROMPT)), max_tokens=GENERATE, **ask)
            for seed in range(1 + REPETITIONS):
                start = time.perf_counter()
                for _ in client.completions.create(prompt="The", max_tokens=GENERATE, seed=seed, stream=True, **ask):
                    pass
                durations.append(time.perf_counter() - start)
            peak = re.findall(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{server.pid}/status").read_text())[0]
        finally:
            server.terminate()
    return {"decode": GENERATE / statistics.mean(durations[1:]), "ready": ready, "peak": int(peak) * 1024}


def measure_help() -> Figures:
    start = time.perf_counter()
    output_of(KT, "--help")
    return {"seconds": time.perf_counter() - start}


def report(model: Path, rounds: dict[str, list[Figures]]) -> None:
    def median(name: str, key: str) -> float:
        return statistics.median(figures[key] for figures in rounds[name])

    def spread(values: Sequence[float], digits: int) -> str:
        return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"

    def ratio(ours: str, theirs: str, key: str) -> str:
        return spread([a[key] / b[key] for a, b in zip(rounds[ours], rounds[theirs], strict=True)], 2)

    print("| Tokens a second: median (range) | Prefill | Decode |\n|---|---|---|")
    for name, results in rounds.items():
        if "decode" in results[0]:
            cells = (spread([r[phase] for r in results], 1) if phase in results[0] else "" for phase in PHASES)
            print(f"| {name} | {' | '.join(cells)} |")
    print("\n| Ratio within each round | Prefill | Decode |\n|---|---|---|")
    for peer in PEER_SETTINGS:
        if names := [name for name in rounds if name.startswith(f"{peer} ")]:
            best = {phase: max((median(name, phase), name) for name in names)[1] for phase in PHASES}
            print(f"| kt bench to {peer}'s best | {' | '.join(ratio('kt bench', best[p], p) for p in PHASES)} |")
    for name in (name for name in rounds if name.startswith("other ")):
        print(f"| {name} to kt bench | {' | '.join(ratio(name, 'kt bench', phase) for phase in PHASES)} |")
    print(f"| kt serve to kt bench | | {ratio('kt serve', 'kt bench', 'decode')} |\n")

    for phase in PHASES:
        if f"{phase} share" in rounds["kt bench"][0]:
            print(f"{phase}: {median('kt bench', f'{phase} share'):.0%} of the machine's limit")
    graph = build_graph(Checkpoint.open(model))
    size, cache = model.stat().st_size, (PROMPT + GENERATE) * graph.kv_bytes_per_token
    peak = max(figures["peak"] for figures in rounds["kt serve"])
    print(f"peak memory: {peak / 1e6:.0f} MB, for a file of {size / 1e6:.0f} MB and {cache / 1e6:.0f} MB of KV in use")
    print(f"server ready: {spread([figures['ready'] for figures in rounds['kt serve']], 2)} s")
    print(f"kt --help: {spread([figures['seconds'] for figures in rounds['kt --help']], 2)} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file")
    parser.add_argument("--ik", type=Path, help="ik_llama.cpp's llama-bench, built for this processor")
    parser.add_argument("--llama", type=Path, help="llama.cpp's llama-bench, built for this processor")
    parser.add_argument("--kt", type=Path, action="append", default=[], help="another install's kt, such as a wheel's")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", DeprecationWarning)  # the client says so of /v1/completions
    model, threads = arguments.model, arguments.threads

    rounds: dict[str, list[Figures]] = defaultdict(list)
    for _ in range(arguments.rounds):
        rounds["kt --help"].append(measure_help())
        for other in arguments.kt:
            rounds[f"other {other}"].append(measure_ours(model, threads, [other]))
        rounds["kt bench"].append(measure_ours(model, threads))
        rounds["kt serve"].append(measure_server(model, threads))
        for peer, program in {"ik_llama.cpp": arguments.ik, "llama.cpp": arguments.llama}.items():
            for setting in PEER_SETTINGS[peer] if program else ():
                rounds[f"{peer} {setting}"].append(measure_peer(program, setting, model, threads))
    report(model, rounds)


if __name__ == "__main__":
    main()
