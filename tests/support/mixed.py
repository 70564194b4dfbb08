"""Quantizes Granite as the "dynamic" files are, with another type in each layer. It runs llama.cpp's tools."""

import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics

TYPES = [
    *("Q8_0", "Q6_K", "Q5_K", "Q5_1", "Q5_0", "Q4_K", "Q4_1", "Q4_0", "IQ4_NL", "IQ4_XS", "MXFP4", "NVFP4"),
    *("Q3_K", "IQ3_S", "IQ3_XXS", "Q2_K", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_M", "IQ1_S", "TQ2_0", "TQ1_0"),
]


def write_mixed(folder, imatrix, quantize):
    """The smallest types need statistics of the activations."""
    source, text, statistics = folder / "granite-bf16.gguf", folder / "imatrix.txt", folder / "imatrix.gguf"
    text.write_text(topics["specialnames"])
    subprocess.run([imatrix, "-m", source, "-f", text, "-o", statistics, "-c", "512", "--chunks", "1"], check=True)
    choices = [word for n, type in enumerate(TYPES) for word in ("--tensor-type", rf"blk\.{n}\.ffn_up_exps={type}")]
    subprocess.run(
        [quantize, "--imatrix", statistics, *choices, source, folder / "granite-mixed.gguf", "Q8_0"], check=True
    )


if __name__ == "__main__":
    write_mixed(Path(sys.argv[1]), *sys.argv[2:])
