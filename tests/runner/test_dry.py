import numpy as np
import pytest

from ktransformers import LLM
from ktransformers.frontend.params import SamplingParams
from ktransformers.runner.dry import dry_penalties
from ktransformers.runner.sampling import Sampling


def by_definition(tokens, allowed, breakers):
    found = {}
    for place, token in enumerate(tokens):
        length = 0
        while length < place and tokens[place - 1 - length] == tokens[-1 - length] not in breakers:
            length += 1
        if length >= allowed and token not in breakers:
            found[token] = max(found.get(token, 0), 0.8 * 1.75 ** (length - allowed))
    return found


@pytest.mark.parametrize(("allowed", "last_n"), [(1, -1), (2, -1), (3, 40)])
def test_the_longest_repeated_run_decides(allowed, last_n, random):
    sampling = Sampling(dry_multiplier=0.8, dry_allowed_length=allowed, dry_penalty_last_n=last_n, dry_breakers={3})
    texts = [random.choice(4, size, p=[0.5, 0.3, 0.15, 0.05]).tolist() for size in range(1, 120)]
    expected = [by_definition(text if last_n < 0 else text[-last_n:], allowed, {3}) for text in texts]
    assert [dry_penalties(sampling, text) for text in texts] == [pytest.approx(own) for own in expected]
    assert sum(map(len, expected)) > 20


def test_an_endless_loop_gets_a_finite_penalty():
    (penalty,) = dry_penalties(Sampling(dry_multiplier=100, dry_base=100), [7] * 5000).values()
    assert 1e6 < np.float32(penalty) < np.inf


def test_it_breaks_a_real_models_loop_but_not_across_a_breaker(smollm_gguf):
    with LLM(smollm_gguf, context=256) as llm:

        def continued(prompt, **options):
            generation = llm._service.complete(prompt, SamplingParams(4).updated(**options))
            return "".join(part.text for part in generation.parts())

        loop, lines = " red green blue pink" * 6, "red green\n" * 8 + "red"
        assert continued(loop) == " red green blue pink" != continued(loop, dry_multiplier=0.8)
        assert continued(lines, dry_multiplier=0.8) == continued(lines)
        assert continued(lines, dry_multiplier=0.8, dry_sequence_breakers=[]) != continued(lines)
