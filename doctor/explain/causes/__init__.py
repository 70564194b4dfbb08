"""The known causes. Where two match the same words, the one that is listed first has them."""

from doctor.explain.causes import build, gpu, libraries, machine, model

CAUSES = (*gpu.CAUSES, *build.CAUSES, *libraries.CAUSES, *model.CAUSES, *machine.CAUSES)
