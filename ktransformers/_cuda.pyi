import numpy as np
from numpy.typing import NDArray

def runtime_version() -> int: ...
def multiply_q8_0(
    device: int, weights: NDArray[np.uint8], x: NDArray[np.float32], y: NDArray[np.float32], /
) -> None: ...
