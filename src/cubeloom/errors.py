"""The errors that a user can act on. Each message names the file, the cause and the remedy."""

from importlib import import_module
from types import ModuleType


class CubeloomError(Exception):
    """Base of every error that is shown as one message, without a traceback."""


class InputError(CubeloomError, ValueError):
    """A file, setting or argument is wrong."""


class MethodError(CubeloomError):
    """A reconstruction method cannot run, does not cover the case, or contradicts the readings."""


class MissingExtraError(CubeloomError):
    """An optional dependency is not installed."""


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or name the extra that brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs {module}, which is not installed. "
            f"Run `pip install '.[{extra}]'` in cubeloom's source folder."
        ) from error
