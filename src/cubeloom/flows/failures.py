"""An error in one piece of work, as a line for the operator."""

import errno
import logging
import os

from cubeloom.errors import CubeloomError

logger = logging.getLogger("cubeloom")
logger.addHandler(logging.NullHandler())


def system_errno(error: BaseException | None) -> int:
    """The operating system's complaint behind an error, or 0. netCDF's own codes are negative."""
    if error is None:
        return 0
    own = max(error.errno or 0, 0) if isinstance(error, OSError) else 0
    return own or system_errno(error.__cause__)


def is_out_of_space(error: BaseException) -> bool:
    return system_errno(error) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def describe(error: Exception) -> str:
    """The message; the traceback of an error that we did not foresee goes to the log."""
    if is_out_of_space(error):
        return (
            f"{os.strerror(system_errno(error))}. Free some space and run again; nothing is lost."
        )
    if isinstance(error, CubeloomError):
        return str(error)
    logger.error("Unforeseen error", exc_info=error)
    return f"{type(error).__name__}: {error}"
