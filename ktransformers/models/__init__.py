"""One file for each family. A family reads like its forward pass, and runs once, at load."""

from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.errors import ModelError
from ktransformers.graph.ops import Graph
from ktransformers.models import granitemoe, llama

FAMILIES = {"granitemoe": granitemoe.build, "llama": llama.build}


def build_graph(checkpoint: Checkpoint) -> Graph:
    family = checkpoint.config.text("model_type")
    if family not in FAMILIES:
        raise ModelError(
            f"{checkpoint.path} is a {family} model. The files are fine, but this release does not run that family. "
            f"Use one of these: {', '.join(FAMILIES)}."
        )
    graph = FAMILIES[family](checkpoint)
    checkpoint.check_all_taken()
    return graph
