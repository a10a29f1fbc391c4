"""Turns what goes wrong into log lines, so that it never reaches the job."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

_logger = logging.getLogger("viplane")
_reported: set[str] = set()


def report(kind: str, message: str) -> None:
    """Only the first of a kind is a warning, since a job gives hints at every step."""
    level = logging.DEBUG if kind in _reported else logging.WARNING
    _reported.add(kind)
    _logger.log(level, "viplane: %s", message)


@contextmanager
def contained(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        report(what, f"{what} was left out: {error!r}")
