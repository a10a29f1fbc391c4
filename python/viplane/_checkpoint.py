"""Announces a checkpoint for as long as a block lasts."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ._courier import courier, deliver, send
from ._hints import RARE_PATIENCE
from ._protocol import Hint, Refusal, span
from ._trouble import contained

# In seconds: how long a job that is killed in the block leaves its checkpoint standing. They are
# long because the daemon takes a renewal as a new checkpoint.
LIFETIME = 600.0
URGENT_LIFETIME = 120.0


class Checkpoint:
    """What the daemon has said of a checkpoint."""

    def __init__(self) -> None:
        #: Whether it was taken as it was given. False until the daemon has answered.
        self.accepted = False
        #: Why it was not, such as an infeasible deadline. None until the daemon has answered.
        self.refusal: str | None = None
        self._settled = threading.Event()
        self._standing: Hint | None = None

    def wait(self, timeout: float = 2.0) -> str | None:
        """Waits at most `timeout` seconds for the daemon's answer, and returns `refusal`."""
        self._settled.wait(timeout)
        return self.refusal

    def _announce(self, hint: Hint) -> None:
        try:
            outcome = deliver(hint, RARE_PATIENCE)
            self.accepted = outcome is True
            if hint.lifetime is not None:
                self._standing = hint
            if isinstance(outcome, Refusal):
                self.refusal = outcome.error
                self._announce_plainly(hint)
        finally:
            self._settled.set()

    def _announce_plainly(self, refused: Hint) -> None:
        """The job will write it all the same."""
        if refused.details.get("deadline") or refused.details.get("peer"):
            details = {"bytes": refused.details["bytes"]}
            self._standing = replace(refused, details=details, lifetime=LIFETIME)
            deliver(self._standing, RARE_PATIENCE)

    def _renew(self) -> None:
        hint, now = self._standing, time.time()
        if hint and hint.lifetime and now - hint.at > hint.lifetime / 2:
            self._standing = replace(hint, at=now)
            deliver(self._standing, RARE_PATIENCE)


@contextmanager
def checkpoint(
    nbytes: int | None = None,
    deadline: float | None = None,
    urgent: bool = False,
    peer: str | None = None,
    *,
    job: str | None = None,
) -> Iterator[Checkpoint]:
    """This node writes `nbytes` to the address `peer` in the block, within `deadline` seconds.

    An `urgent` one comes before the job's collectives, and needs no deadline. The job's phase is
    left as it is, since steps may go on meanwhile. A job has one checkpoint at a time on a node,
    so only one of its processes there should call this.
    """
    answer, is_posted = Checkpoint(), False
    with contained("a checkpoint hint"):
        hint = _hint_for(nbytes, deadline, urgent, peer, job)
        is_posted = courier().post(lambda: answer._announce(hint))
    if is_posted:
        courier().chore = answer._renew
    else:
        answer._settled.set()
    try:
        yield answer
    finally:
        # Otherwise a later checkpoint has taken its place, or this is a child that was forked.
        if courier().chore == answer._renew:
            courier().chore = None
            with contained("a checkpoint's end"):
                send(Hint("done", job), LIFETIME)


def _hint_for(
    nbytes: int | None, deadline: float | None, urgent: bool, peer: str | None, job: str | None
) -> Hint:
    details: dict[str, object] = {"bytes": int(nbytes) if nbytes else None}
    if urgent:
        return Hint("urgent", job, details, URGENT_LIFETIME)
    details["peer"] = str(peer) if peer else None
    if deadline is None:
        return Hint("checkpoint", job, details, LIFETIME)
    return Hint("checkpoint", job, {**details, "deadline": span(deadline)})
