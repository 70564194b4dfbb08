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
    """Its next token is a hash of what it finds in the sequence's pages, so any mix-up of pages or states shows.

    A window page and a state hold hashes of all the tokens before, which must agree with those pages.
    """

    page_size = 4
    long_steps, mtp = range(0), None

    def __init__(self, num_pages, num_state_slots, recurrent=True, window=0, num_window_pages=0):
        self.num_pages, self.num_state_slots, self.recurrent = num_pages, num_state_slots, recurrent
        self.window, self.num_window_pages = window, num_window_pages or num_pages
        self.quiet, self.cache_parts = 0, [self]
        self.cache, self.windows = (np.full((count, 4), -1) for count in (num_pages, self.num_window_pages))
        self.states = np.full((num_state_slots, 1), -1)
        self.steps = []  # for each step, the tokens of each of its sequences
        self.entered, self.released = threading.Event(), threading.Event()

    def copy_state(self, source, target):
        self.states[target] = self.states[source]

    def cache_bytes(self, kind):
        return self._array(kind)[0].nbytes

    def read_cache(self, kind, index, to):
        to[:] = self._array(kind)[index]

    def write_cache(self, kind, index, data):
        self._array(kind)[index] = data

    def _array(self, kind):
        return (self.cache, self.windows, self.states)[kind].view(np.uint8)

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
        results = [result for chunk in step.chunks() for result in self._run(chunk)]
        paired = list(zip(results, step.draws, strict=True))
        return StepResult([r for r, draw in paired if draw], np.array([[r] for r, draw in paired if not draw]), {})

    def _run(self, chunk):
        first, end = chunk.first_position, chunk.first_position + len(chunk.tokens)
        for position, token in enumerate(chunk.tokens, first):
            self.cache[chunk.pages[position // 4], position % 4] = token
        seen = tuple(self.cache[chunk.pages].ravel()[:end].tolist())
        assert not (self.recurrent and first) or self.states[chunk.state] == hash(seen[:first])
        self.states[chunk.state] = hash(seen)
        if self.window:
            for position in range(first, end):
                self.windows[chunk.window_pages[position // 4], position % 4] = hash(seen[: position + 1])
            for position in range(max(0, first + 1 - self.window), end):
                assert self.windows[chunk.window_pages[position // 4], position % 4] == hash(seen[: position + 1])
        return [following(seen[: position + 1]) for position in range(end - len(chunk.outputs), end)]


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
