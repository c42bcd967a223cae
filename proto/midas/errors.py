"""Every error that midas-dialog raises on purpose."""


class MidasError(Exception):
    """The base of all errors. `retryable` says whether the same call may succeed later."""

    retryable = False


class InvalidInputError(MidasError, ValueError):
    """An argument, file or message is malformed or past a stated limit."""


class ModelError(MidasError):
    """A model folder can't be read, or the device asked for is not there."""
