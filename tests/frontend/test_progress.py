import time

import pytest

from ktransformers.frontend.progress import Progress


def seconds_until(tokens):
    return 0.01 * tokens + 1e-6 * tokens**2


def test_the_time_left_allows_for_attention_getting_slower():
    start = time.monotonic() - seconds_until(3072)
    timeline = [(start + seconds_until(tokens), tokens) for tokens in (512, 1024, 1536, 2048, 2560, 3070, 3072)]
    progress = Progress.of(20_000, timeline)
    assert progress[:3] == (20_000, 512, 3072)
    assert progress.seconds_left == pytest.approx(seconds_until(20_000) - seconds_until(3072), rel=0.05)


@pytest.mark.parametrize(("left", "words"), [(None, ""), (0.2, ", about 1 s left"), (125, ", about 2 min 5 s left")])
def test_its_words(left, words):
    assert str(Progress(4000, 0, 1000, 1, left)) == f"1,000 of 4,000 prompt tokens read (25%){words}"
