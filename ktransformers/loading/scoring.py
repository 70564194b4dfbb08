"""How well a loaded model predicts a built-in text. `kt doctor MODEL --deep` runs this in a child process."""

import math
import time
from contextlib import closing, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kt_machine.machine import Machine
from ktransformers.chat.request import Chat
from ktransformers.config import EngineConfig
from ktransformers.errors import GenerationError, KTransformersError, MachineError, RequestError
from ktransformers.frontend.service import Service
from ktransformers.loading.serving import load

# The limits in doctor/checks/prediction.py belong to this very text.
_QUESTION = "Explain where rain comes from, in one paragraph. Then write the same paragraph again, word for word."
_FIRST_WORD = "Rain"
PASSAGE = (
    " begins when the sun warms the surface of oceans, lakes and rivers. Some of the water turns into vapor and "
    "rises into the air. As the air climbs higher, it cools, and the vapor condenses into tiny droplets around specks "
    "of dust. Billions of these droplets together form a cloud. Inside the cloud, they bump into one another and grow "
    "larger, until they are too heavy to stay in the air and fall to the ground. If it is cold enough, they fall as "
    "snow or hail instead. Some of the water soaks into the soil, where plants take it up through their roots. The "
    "rest flows back to the sea, and the cycle starts all over again"
)
# Chat tuning makes a model sure of its own wording, so that any other costs many bits. A higher temperature undoes
# that, and gives a broken model nothing.
_TEMPERATURES = (1.0, 1.5, 2.0, 3.0, 4.0, 6.0)


def probe(model: str, experts: str | None) -> dict[str, Any]:
    """doctor/model_facts.py describes each fact."""
    try:
        loaded = load(model, EngineConfig(experts=experts, speculate="off"), Machine())
        with closing(loaded.service.engine):
            start, found = time.monotonic(), _scores(loaded.service)
    except (MachineError, RequestError) as error:  # too little memory, or too short a context
        return {"obstacle": str(error)}
    except GenerationError as error:
        return {"error": str(error).partition(". ")[0]}  # its cure is to run this check
    except KTransformersError as error:
        return {"error": str(error)}
    seconds, packings = time.monotonic() - start, loaded.placement.all_packings
    bits = 8 * sum(packing.stored_bytes for packing in packings) / sum(math.prod(packing.shape) for packing in packings)
    return {"scores": found, "seconds": seconds, "bits_per_weight": bits, "uses_gpu": loaded.summary.gpu_bytes > 0}


def _scores(service: Service) -> list[tuple[float, float, float]]:
    """As plain text, which suits a base model, and as a chat's answer, without which some models predict nothing."""
    found = [_score(service, f"{_QUESTION}\n\n{_FIRST_WORD}", is_chat=False)]
    messages = [{"role": "user", "content": _QUESTION}, {"role": "assistant", "content": _FIRST_WORD}]
    with suppress(RequestError):  # there is no template that works
        prompt = service.chat_format.prompt(Chat(messages, thinking=False, continues=True))
        found.append(_score(service, prompt.text, is_chat=True))
    return found


def _score(service: Service, text: str, is_chat: bool) -> tuple[float, float, float]:
    """The bits per byte of the passage and of its repeat, and the temperature that suits the passage."""
    ends = []
    for part in ("", PASSAGE, f".\n\n{_FIRST_WORD}", PASSAGE):
        text += part  # a part that was encoded alone might get a leading space
        ends.append(len(tokens := service.tokenizer.encode(text, add_special_tokens=not is_chat)))
    logits = service.logits(tokens)
    first, repeat = (
        np.sum([_bits(logits[at - 1], tokens[at]) for at in range(*span)], axis=0) / len(PASSAGE.encode())
        for span in (ends[:2], ends[2:])
    )
    return float(first.min()), float(repeat.min()), _TEMPERATURES[first.argmin()]


def _bits(logits: NDArray[np.float32], token: int) -> NDArray[np.float32]:
    """What the token costs at each temperature."""
    scaled = (logits - logits.max()) / np.array(_TEMPERATURES, np.float32)[:, None]
    return np.asarray((np.log(np.exp(scaled).sum(axis=1)) - scaled[:, token]) / np.log(2))
