"""A runner that needs no model, and a client for its engine."""

import queue
import threading

import numpy as np

from ktransformers.engine.request import Request
from ktransformers.engine.speculation.speculator import Speculator
from ktransformers.runner.step import NOT_FINITE, StepResult

POISON, CRASH = 1001, 1002


def following(tokens):
    return NOT_FINITE if POISON in tokens else hash(tuple(tokens)) % 1000


def expected(prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(following(tokens))
    return tokens[len(prompt) :]


class HashingRunner:
    """Its next token is a hash of what it finds in the sequence's pages, so any mix-up of pages or states shows."""

    page_size = 4
    long_steps = range(0)

    def __init__(self, num_pages, num_state_slots, recurrent=True):
        self.num_pages, self.num_state_slots, self.recurrent = num_pages, num_state_slots, recurrent
        self.quiet = 0
        self.states = [[] for _ in range(num_state_slots)]  # the tokens that each has seen
        self.cache = np.full((num_pages, self.page_size), -1)
        self.steps = []  # for each step, the tokens of each of its sequences
        self.entered, self.released = threading.Event(), threading.Event()

    def copy_state(self, source, target):
        self.states[target] = list(self.states[source])

    def sample(self, draw, logits):
        return int(logits[0])

    def quiet_seconds(self):
        return self.quiet

    def run(self, step):
        self.entered.set()
        self.released.wait()
        if CRASH in step.tokens:
            raise RuntimeError("no luck")
        self.steps.append(np.diff(step.offsets).tolist())
        results = []
        for s in range(len(step.offsets) - 1):
            pages = step.pages[step.page_offsets[s] : step.page_offsets[s + 1]]
            for row in range(step.offsets[s], step.offsets[s + 1]):
                position = step.positions[row]
                self.cache[pages[position // 4], position % 4] = step.tokens[row]
                seen = self.states[step.states[s]]
                seen[:] = [*(seen if position else []), step.tokens[row]]
                assert not self.recurrent or seen == self.cache[pages].ravel()[: position + 1].tolist()
                if row in step.output_rows:
                    results.append(following(self.cache[pages].ravel()[: position + 1].tolist()))
        paired = list(zip(results, step.draws, strict=True))
        return StepResult([r for r, draw in paired if draw], np.array([[r] for r, draw in paired if not draw]), {})


class ClientsDrafts(Speculator):
    """Verifies whatever each client's own drafter gives."""

    def drafts(self, limits):
        own = (request for request, limit in limits.items() if limit > 0 and hasattr(request, "drafter"))
        return {request: request.drafter(request.tokens)[: limits[request]] for request in own}


class Client:
    def __init__(self, engine, prompt, max_tokens, drafter=lambda tokens: [], **options):
        self.events = queue.SimpleQueue()
        self.request = Request(list(prompt), max_tokens, self.events.put, **options)
        self.request.drafter = drafter
        engine.submit(self.request)

    def read(self):
        """The tokens or the scores, and how it ended."""
        values = []
        while True:
            event = self.events.get(timeout=60)
            values += [event.token] if event.token is not None else []
            values += event.logits[:, 0].tolist() if event.logits is not None else []
            if event.finish or event.error:
                return values, event.finish or str(event.error)
