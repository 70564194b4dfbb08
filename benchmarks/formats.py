"""Measures each GGML type beside ik_llama.cpp, on layers of Qwen3-30B-A3B's shape with random weights.

Run it on an idle machine. Only ratios within one run mean anything.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from compare import measure_ours, measure_peer
from random_model import write_model

LAYERS = 3
TUNED = ["Q4_K", "Q2_K", "Q3_K", "Q4_1", "Q5_1", "IQ4_NL", "IQ4_XS", "MXFP4"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("types", nargs="*", default=TUNED)
    parser.add_argument("--ik", type=Path, required=True, help="ik_llama.cpp's llama-bench")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    print("| Type | Prefill | Decode | Prefill, to ik_llama.cpp | Decode, to ik_llama.cpp |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for type in options.types:
            write_model(model := Path(folder) / "model.gguf", type, LAYERS)
            rounds = []
            for _ in range(options.rounds):
                ours = measure_ours(model, options.threads)
                theirs = [measure_peer(options.ik, f"-rtr {repack}", model, options.threads) for repack in (0, 1)]
                rounds.append(
                    [*ours.values(), *(rate / max(run[phase] for run in theirs) for phase, rate in ours.items())]
                )
            medians = map(statistics.median, zip(*rounds, strict=True))
            print("| {} | {:.0f} | {:.0f} | {:.2f} | {:.2f} |".format(type, *medians), flush=True)


if __name__ == "__main__":
    main()
