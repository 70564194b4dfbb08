import pytest

from ktransformers.engine.loop import Engine
from support.hashing import ClientsDrafts, HashingRunner


@pytest.fixture
def start():
    started = []

    def start(pages=1000, held=False, states=1000, recurrent=False, idle_tokens=0, window=0, window_pages=0, disk=None):
        runner = HashingRunner(pages, states, recurrent, window, window_pages)
        if not held:
            runner.released.set()
        started.append((Engine(runner, idle_tokens, ClientsDrafts(recurrent), disk and disk(runner)), runner))
        return started[-1]

    yield start
    for engine, runner in started:
        runner.released.set()
        engine.close()
