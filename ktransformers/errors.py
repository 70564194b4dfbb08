"""Failures that a user can act on. Each message names the cause and the cure, and needs no traceback."""


class KTransformersError(Exception):
    """The base of every diagnosed failure."""


class ModelError(KTransformersError):
    """The model's files are missing, damaged or unsupported."""


class MachineError(KTransformersError):
    """This machine or this installation cannot do what was asked."""


class GenerationError(KTransformersError):
    """A request that was accepted could not be finished."""


class RequestError(KTransformersError, ValueError):
    """An argument is wrong. `parameter` names it, and `code` is the machine-readable reason, if it has one."""

    def __init__(self, message: str, parameter: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.parameter = parameter
        self.code = code
