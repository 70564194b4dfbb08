import pytest

from ktransformers.engine.loop import Engine
from support.hashing import ClientsDrafts, HashingRunner


@pytest.fixture
def start():
    started = []

    def start(pages=1000, held=False, states=1000, recurrent=False, idle_tokens=0):
        runner = HashingRunner(pages, states, recurrent)
        if not held:
            runner.released.set()
        started.append((Engine(runner, idle_tokens, ClientsDrafts(recurrent)), runner))
        return started[-1]

    yield start
    for engine, runner in started:
        runner.released.set()
        engine.close()
