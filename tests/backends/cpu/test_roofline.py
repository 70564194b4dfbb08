from kt_machine.cpu import Workers
from ktransformers.backends.cpu.host import Host
from ktransformers.backends.cpu.roofline import Roofline


def test_no_compiler_has_folded_the_work_away(kernels):
    # No core reads a terabyte or does a trillion multiply-adds of these kinds in a second.
    assert all(0 < rate < 1e12 for rate in Roofline(Host(kernels, [Workers(0, 1)]), 64 << 20).measure())
