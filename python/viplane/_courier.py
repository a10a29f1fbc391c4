"""The one thread that talks to the daemon, and the bounded queue that leads to it.

Posting takes no lock that could be held already, because the checkpoint that comes ahead of
pre-emption is often begun in a signal handler.
"""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from ._protocol import Hint, Refusal, exchange, run_dir
from ._trouble import contained, report

MAX_WAITING = 256
#: Those of each step must leave room for the rare ones, such as a checkpoint's end.
MAX_WAITING_OF_STEPS = 64
FLUSH_TIMEOUT = 0.5
CHORE_INTERVAL = 1.0


class Courier:
    def __init__(self) -> None:
        self._errands: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._unstarted = [threading.Thread(target=self._run, name="viplane", daemon=True)]
        #: Called on the thread after each errand, and now and then while there are none.
        self.chore: Callable[[], None] | None = None

    def post(self, errand: Callable[[], object], limit: int = MAX_WAITING) -> bool:
        """Returns whether there was room."""
        if self._errands.qsize() >= limit:
            report("full", "hints come faster than the daemon takes them, so some are dropped")
            return False
        self._errands.put(errand)
        # Only one caller can get it.
        with suppress(IndexError):
            self._unstarted.pop().start()
            _flush_at_workers_exit()
        return True

    def flush(self) -> None:
        if not self._unstarted:
            reached = threading.Event()
            self._errands.put(reached.set)
            reached.wait(FLUSH_TIMEOUT)

    def _run(self) -> None:
        while True:
            with contained("a hint"), suppress(Empty):
                self._errands.get(timeout=CHORE_INTERVAL)()
            with contained("a renewal"):
                if chore := self.chore:
                    chore()


_courier = Courier()


def courier() -> Courier:
    """This process's."""
    return _courier


def send(hint: Hint, stale_after: float, limit: int = MAX_WAITING) -> None:
    courier().post(lambda: deliver(hint, stale_after), limit)


def deliver(hint: Hint, stale_after: float) -> Refusal | bool:
    """For the courier's thread. Returns a refusal, or else whether the daemon took the hint."""
    if time.time() - hint.at > stale_after:
        report("stale", "hints that have waited too long for the daemon are dropped")
        return False
    try:
        refusal = exchange(hint)
    except (FileNotFoundError, ConnectionRefusedError):
        report("absent", f"no daemon is running in {run_dir()}, so hints are dropped")
        return False
    except (OSError, ValueError) as error:
        report("silent", f"the daemon in {run_dir()} does not answer: {error}")
        return False
    if refusal:
        report(f"{hint.kind} {refusal.code}", f"a {hint.kind} hint was refused: {refusal.error}")
    return refusal or True


def _flush() -> None:
    courier().flush()


def _flush_at_workers_exit() -> None:
    """A process that multiprocessing has forked ends without running atexit."""
    if "multiprocessing.util" in sys.modules:
        import multiprocessing.util

        if multiprocessing.parent_process():
            multiprocessing.util.Finalize(None, _flush, exitpriority=0)


def _start_afresh() -> None:
    """A child has not got the thread, and what was waiting is the parent's to send."""
    global _courier
    _courier = Courier()


os.register_at_fork(after_in_child=_start_afresh)
atexit.register(_flush)
