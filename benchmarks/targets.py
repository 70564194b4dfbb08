"""The table of docs/performance.md: each kind of work beside ik_llama.cpp, its target and the machine's limit.

Run it on an idle machine. Only ratios within one run mean anything.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple

import numpy as np
from chart import chart
from compare import GENERATE, KT, PEER_SETTINGS, PHASES, PROMPT, Figures, measure_ours, measure_peer, output_of
from random_model import GLM_5, QWEN3_5_27B, write_deepseek, write_glm5, write_qwen3, write_qwen3_5

from kt_machine.cpu import collect_cpu
from ktransformers import LLM, _core
from ktransformers.quant_types.iqk import IQK_TYPES

DEEP = 4096
TUNED = ("Q2_K", "Q3_K", "Q5_K", "Q6_K", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "IQ4_NL", "IQ4_XS", "MXFP4")
CODEBOOKS = ("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S")
# Its llama-bench cannot time a prompt at a depth. Without -dsa it ignores GLM-5's indexer, which is another model.
SWEEP_SETTINGS = ("-dsa", "-dsa -rtr")
TEXT = "\n".join(topics[name] for name in ("exceptions", "execmodel", "objects", "import"))


class Row(NamedTuple):
    model: str | Callable[[Path], None]  # a file of `nox -s models`, or what writes one
    targets: tuple[float, float]
    depth: int = 0
    kernels: str | None = None
    against_both: bool = False  # the faster of ik_llama.cpp and llama.cpp


ROWS = {
    "Granite Q4_K_M": Row("granite-Q4_K_M.gguf", (1.8, 1.5)),
    "Granite Q4_K_M, 4,096 deep": Row("granite-Q4_K_M.gguf", (1.8, 1.5), DEEP),
    "Granite Q8_0": Row("granite-Q8_0.gguf", (1.6, 1.25)),
    "Granite bf16": Row("granite-bf16.gguf", (1.2, 1.2)),
    "Granite Q4_K_M, AVX2 only": Row("granite-Q4_K_M.gguf", (1.2, 1.1), kernels="avx2"),
    "Qwen3-30B-A3B's shape, Q4_K": Row(partial(write_qwen3, type="Q4_K", layers=8), (2.0, 1.1)),
    "DeepSeek-V2-Lite's shape, 4,096 deep": Row(partial(write_deepseek, type="Q4_K", layers=3), (1.5, 1.2), DEEP),
    "GLM-5's shape, 4,096 deep": Row(
        partial(write_glm5, type="Q4_K", layers=2, shape=GLM_5._replace(experts=64)), (1.8, 1.05), DEEP, None, True
    ),
    "Qwen3.5-0.8B's shape": Row(partial(write_qwen3_5, type="Q4_K", layers=24), (1.8, 1.05), against_both=True),
    "Qwen3.5-27B's shape": Row(
        partial(write_qwen3_5, type="Q4_K", layers=4, shape=QWEN3_5_27B), (1.8, 1.05), against_both=True
    ),
    **{f"Qwen3's shape, {type}": Row(partial(write_qwen3, type=type, layers=3), (1.2, 1.0)) for type in TUNED},
    **{
        f"Qwen3's shape, {type}{suffix}": Row(partial(write_qwen3, type=type, layers=3), (1.2, 1.0), kernels=kernels)
        for type in (*CODEBOOKS, *IQK_TYPES)
        for suffix, kernels in (("", None), (", AVX2 only", "avx2"))
    },
}


def measure_theirs(folder: Path, model: Path, row: Row, threads: int) -> list[Figures]:
    if not row.depth:
        return [measure_peer(folder / "llama-bench", s, model, threads) for s in PEER_SETTINGS["ik_llama.cpp"][:3]]
    results = []
    for setting in SWEEP_SETTINGS:
        sizes = "-c", row.depth + PROMPT, "-b", PROMPT, "-ub", PROMPT
        table = output_of(
            folder / "llama-sweep-bench", "-m", model, "-t", threads, *sizes, *setting.split(), with_log=True
        )
        cells = re.findall(rf"^\| +{PROMPT} \| +{GENERATE} \| +{row.depth} \|(.*)", table, re.MULTILINE)[0].split("|")
        results.append({"prefill": float(cells[1]), "decode": float(cells[3])})
    return results


@cache
def perplexity(model: Path, threads: int) -> float:
    """Of the second halves of four chunks of 512 tokens."""
    losses = []
    with LLM(model, threads, device="cpu") as llm:
        for chunk in np.reshape(llm.tokenize(TEXT)[: 4 * 512], (4, 512)):
            logits = llm.logits(chunk)[256:-1].astype(np.float64)
            losses.append(np.logaddexp.reduce(logits, axis=1) - logits[np.arange(255), chunk[257:]])
    return float(np.exp(np.mean(losses)))


def share_beside_a_process(model: Path, threads: int) -> float:
    """Of the decode rate, while another process takes one of the cores."""

    def rate() -> float:
        output = output_of(KT, "bench", model, "--threads", threads, "--prompt", 0, "--speculate", "off", "--json")
        return float(json.loads(output)["decode_tokens_per_second"])

    alone = rate()
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            os.sched_setaffinity(other.pid, [min(os.sched_getaffinity(0))])
            return rate() / alone
        finally:
            other.kill()


def measure(model: Path, row: Row, peer: Path, options: argparse.Namespace) -> tuple[list[float], str]:
    """The ratios, and the row's cells."""
    kt = ("env", f"KT_ISA={row.kernels}", KT) if row.kernels else (KT,)
    ours, theirs = [], []
    for _ in range(options.rounds):
        ours.append(measure_ours(model, options.threads, kt, row.depth))
        theirs.append(measure_theirs(peer, model, row, options.threads))
        for setting in PEER_SETTINGS["llama.cpp"] if row.against_both else ():
            theirs[-1].append(measure_peer(options.llama, f"{setting} -d {row.depth}", model, options.threads))
        print(ours[-1], *theirs[-1], sep="\n", file=sys.stderr)
    ratios, cells = [], []
    for phase, target in zip(PHASES, row.targets, strict=True):
        by_setting = ([figures[phase] for figures in rounds] for rounds in zip(*theirs, strict=True))
        each = [a[phase] / b for a, b in zip(ours, max(by_setting, key=statistics.median), strict=True)]
        ratios.append(statistics.median(each))
        rate, share = (statistics.median(figures[key] for figures in ours) for key in (phase, f"{phase} share"))
        spread = f" ({min(each):.2f} to {max(each):.2f})" if each[1:] else ""
        cells += [f"{rate:.0f}", f"{ratios[-1]:.2f}{spread}", f"{target}", f"{share:.0%}"]
    is_real = isinstance(row.model, str) and not row.depth and not row.kernels
    return ratios, " | ".join([*cells, f"{perplexity(model, options.threads):.2f}" if is_real else ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="?", default="", help="a regular expression for the rows' names")
    parser.add_argument("--ik", type=Path, required=True, help="the folder with llama-bench and llama-sweep-bench")
    parser.add_argument("--ik-avx2", type=Path, help="the same, built for AVX2 alone")
    parser.add_argument("--llama", type=Path, help="llama.cpp's llama-bench, for the rows that count both programs")
    parser.add_argument("--models", type=Path, default=Path("build/models"))
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    print(f"{collect_cpu().model}, with {', '.join(_core.cpu_features())}\n")
    print(f"| Work | {' | '.join(f'{p.title()} | Ratio | Target | Of the limit' for p in PHASES)} | Perplexity |")
    print("|---" * 10 + "|")
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, row in ROWS.items():
            if not re.search(options.rows, name) or not (peer := options.ik_avx2 if row.kernels else options.ik):
                continue
            if row.against_both and not options.llama:
                continue
            if isinstance(row.model, str):
                model = options.models / row.model
            else:
                row.model(model := Path(folder) / "model.gguf")
                os.sync()  # or writing it back would take from the first round
            ratios, cells = measure(model, row, peer, options)
            results[name] = list(zip(ratios, row.targets, strict=True))
            print(f"| {name} | {cells} |", flush=True)
    granite = options.models / "granite-Q4_K_M.gguf"
    shares = [share_beside_a_process(granite, options.threads) for _ in range(options.rounds)]
    print(f"\nWith one core taken, decode keeps {statistics.median(shares):.0%} of its rate. The target is 40%.")
    if options.chart:
        options.chart.write_text(chart(results, [phase.title() for phase in PHASES]))


if __name__ == "__main__":
    main()
