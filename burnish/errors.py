"""The errors that burnish raises on purpose. Each message names the cause and the remedy."""


class BurnishError(Exception):
    """Anything that burnish can explain without a traceback."""


class InputError(BurnishError, ValueError):
    """The data, prompt or settings cannot be used as given. The command line exits with 2."""


class RunError(BurnishError, RuntimeError):
    """A run stopped before its end; what it had paid for is stored. The command exits with 1."""
