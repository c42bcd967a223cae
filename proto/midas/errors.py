"""Every error that midas-dialog raises on purpose."""


class MidasError(Exception):
    """The base of all errors. `retryable` says whether the same call may succeed later."""

    retryable = False


class InvalidInputError(MidasError, ValueError):
    """An argument, file or message is malformed or past a stated limit."""


class ModelError(MidasError):
    """A model folder can't be read, or the device asked for is not there."""


class LimitError(InvalidInputError):
    """Input is past one of the limits that `describe()` lists. The message names it."""


class UnauthenticatedError(MidasError):
    """The server wants an API key, or does not know this one."""


class SessionExistsError(MidasError):
    """A session was to be created, but its id is in use."""


class SessionNotFoundError(MidasError, LookupError):
    """No session has this id: it was never made, has expired or was deleted."""


class SessionAbortedError(MidasError):
    """Another client took the session over, or it was deleted."""


class ClosedError(MidasError):
    """The session or client was used after it was closed."""


class UnavailableError(MidasError, ConnectionError):
    """The server, or its session store, can't be reached."""

    retryable = True


class OverloadedError(MidasError):
    """The server has no room for more work just now."""

    retryable = True


class DeadlineError(MidasError, TimeoutError):
    """No answer came in time. A session's events still land, once."""

    retryable = True
