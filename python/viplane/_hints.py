"""The hints that are given and forgotten."""

from __future__ import annotations

from typing import Literal

from ._courier import MAX_WAITING_OF_STEPS, send
from ._protocol import Hint, span
from ._trouble import contained

Phase = Literal["compute", "collective", "checkpoint", "loading", "evaluation"]

# How many seconds a hint may wait in the queue.
PHASE_PATIENCE = 5.0
BURST_PATIENCE = 0.5
RARE_PATIENCE = 60.0


def start(*, job: str | None = None, cgroup: str | None = None) -> None:
    """The job starts. It has this user's sockets, or only those in `cgroup` and below it."""
    with contained("a start hint"):
        send(Hint("start", job, {"cgroup": cgroup}), RARE_PATIENCE)


def end(*, job: str | None = None) -> None:
    """The job has ended."""
    with contained("an end hint"):
        send(Hint("end", job), RARE_PATIENCE)


def phase(name: Phase, *, job: str | None = None, lifetime: float | None = None) -> None:
    """What the job is doing now, until it says otherwise or `lifetime` seconds have passed."""
    with contained("a phase hint"):
        send(Hint("phase", job, {"phase": name}, lifetime), PHASE_PATIENCE, MAX_WAITING_OF_STEPS)


def burst(nbytes: int, due_in: float, *, job: str | None = None) -> None:
    """This node will begin to send a collective of `nbytes` in `due_in` seconds."""
    with contained("a burst hint"):
        hint = Hint("burst", job, {"bytes": int(nbytes), "due_in": span(due_in)})
        send(hint, max(float(due_in), 0) + BURST_PATIENCE, MAX_WAITING_OF_STEPS)
