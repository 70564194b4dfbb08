"""Writes the GGUF files of `nox -s models`. It quantizes them with llama.cpp's tools."""

import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics

from support.convert import GRANITE, SMOLLM, Type, download, write_gguf

TYPES = [
    *("Q8_0", "Q6_K", "Q5_K", "Q5_1", "Q5_0", "Q4_K", "Q4_1", "Q4_0", "IQ4_NL", "IQ4_XS", "MXFP4", "NVFP4"),
    *("Q3_K", "IQ3_S", "IQ3_XXS", "Q2_K", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_M", "IQ1_S", "TQ2_0", "TQ1_0"),
]


def write_models(folder, imatrix, quantize):
    (text := folder / "imatrix.txt").write_text(topics["specialnames"])
    # Granite's mixed file has another type in each layer, as the "dynamic" files have.
    choices = [word for n, type in enumerate(TYPES) for word in ("--tensor-type", rf"blk\.{n}\.ffn_up_exps={type}")]
    smallest = {"granite": (choices, "mixed", "Q8_0", "1"), "smollm": ([], "IQ2_XXS", "IQ2_XXS", "4")}
    for name, model in (("granite", GRANITE), ("smollm", SMOLLM)):
        source = write_gguf(download(model), folder / f"{name}-bf16.gguf", Type.BF16)
        for kind in ("Q8_0", "Q4_K_M", "Q2_K"):
            subprocess.run([quantize, source, folder / f"{name}-{kind}.gguf", kind], check=True)
        # The smallest types need statistics of the activations.
        (flags, label, kind, chunks), statistics = smallest[name], folder / f"{name}-imatrix.gguf"
        subprocess.run(
            [imatrix, "-m", source, "-f", text, "-o", statistics, "-c", "512", "--chunks", chunks], check=True
        )
        subprocess.run(
            [quantize, "--imatrix", statistics, *flags, source, folder / f"{name}-{label}.gguf", kind], check=True
        )


if __name__ == "__main__":
    write_models(Path(sys.argv[1]), *sys.argv[2:])
