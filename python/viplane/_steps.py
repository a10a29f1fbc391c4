"""Learns a model's steps, and gives three hints for each.

The time from one step to the next may be anything, but from the start of the backward pass to the
first bucket the same layers always run. So that is where a burst can be announced ahead.
"""

from __future__ import annotations

import threading
import time
from collections import deque

from ._hints import burst, phase

LEADS_KEPT = 5
#: In seconds. A job that is killed in a collective must not seem to stay in it.
COLLECTIVE_LIFETIME = 60.0


class Steps:
    def __init__(self, sent_per_byte: float, job: str | None) -> None:
        self._sent_per_byte, self._job = sent_per_byte, job
        # Buckets finish on the backend's threads.
        self._lock = threading.Lock()
        self._leads: deque[float] = deque(maxlen=LEADS_KEPT)
        self._backward_began: float | None = None
        self._last_steps_bytes = self._bytes = self._unfinished = 0
        self._has_all_buckets = False

    def forward_ended(self) -> None:
        self._backward_began = None

    def backward_began(self) -> None:
        """Each of the model's outputs says so, and the first counts."""
        if self._backward_began is not None:
            return
        self._backward_began = time.monotonic()
        nbytes = round(self._last_steps_bytes * self._sent_per_byte)
        if nbytes and self._leads:
            # The shortest, because bulk that yields early costs less than bulk that yields late.
            burst(nbytes, min(self._leads), job=self._job)

    def bucket_began(self, nbytes: int, is_first: bool, is_last: bool) -> None:
        with self._lock:
            if is_first:
                self._bytes = self._unfinished = 0
                if self._backward_began is not None:
                    self._leads.append(time.monotonic() - self._backward_began)
                phase("collective", job=self._job, lifetime=COLLECTIVE_LIFETIME)
            self._bytes += nbytes
            self._unfinished += 1
            self._has_all_buckets = is_last

    def bucket_finished(self) -> None:
        with self._lock:
            self._unfinished -= 1
            if self._has_all_buckets and not self._unfinished:
                self._last_steps_bytes, self._backward_began = self._bytes, None
                phase("compute", job=self._job)
