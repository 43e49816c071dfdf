"""The errors that reach the user as a message, not as a traceback."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from lightning_tts.log import logger


class RunError(Exception):
    """The work cannot go on, through no fault in the user's input."""

    exit_status = 1


class UserError(RunError):
    """The input or the settings are wrong. The message gives the place, cause and remedy."""

    exit_status = 2


class Stopped(RunError):
    """A signal ended the run early."""

    exit_status = 130


def warn(message: str) -> None:
    """On the `lightning_tts` logger."""
    logger.warning(message)


warn_once = cache(warn)


def first_line(error: BaseException) -> str:
    """A library's error, cut short enough to quote. A line that ends in a colon runs on."""
    text = re.sub(r":\s*\n\s*", ": ", str(error).strip())
    return text.partition("\n")[0][:300] or type(error).__name__


def require_format(found: object, supported: int, what: object) -> None:
    """Refuse stored data in a format that this release does not know."""
    if found not in range(1, supported + 1):
        raise UserError(
            f"{what}: its format version is {found!r}, and this release reads up to {supported}. "
            "If a newer lightning-tts wrote it, upgrade."
        )


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wraps the import of an optional dependency."""
    try:
        yield
    except ImportError as error:
        raise UserError(
            f"{purpose} needs the `{extra}` extra ({str(error).strip()}). In a clone of "
            f'lightning-tts, run: pip install ".[{extra}]"'
        ) from None
