"""The socket for hints: a line of JSON each way, for each connection."""

from __future__ import annotations

import json
import os
import socket
import time
from contextlib import suppress
from dataclasses import dataclass, field

ANSWER_TIMEOUT = 1.0
MAX_ANSWER_BYTES = 64 * 1024


def run_dir() -> str:
    return os.environ.get("VIPLANE_RUN_DIR") or "/run/viplane"


def job_name(given: str | None) -> str | None:
    name = given or os.environ.get("VIPLANE_JOB") or os.environ.get("SLURM_JOB_ID")
    return str(name) if name else None


def span(seconds: float) -> str:
    return f"{max(round(float(seconds) * 1e6), 0)}us"


@dataclass(frozen=True)
class Hint:
    kind: str
    job: str | None
    details: dict[str, object] = field(default_factory=dict)
    #: In seconds. None leaves it to the daemon.
    lifetime: float | None = None
    at: float = field(default_factory=time.time)

    def line(self) -> bytes:
        request: dict[str, object] = {
            "request": "hint",
            "job": job_name(self.job),
            "at": self.at,
            "lifetime": None if self.lifetime is None else span(self.lifetime),
            "hint": _given({"kind": self.kind, **self.details}),
        }
        return json.dumps(_given(request)).encode() + b"\n"


@dataclass(frozen=True)
class Refusal:
    error: str
    code: int


def exchange(hint: Hint) -> Refusal | None:
    """Raises OSError if no answer comes in time, and ValueError if it makes no sense."""
    line, deadline = hint.line(), time.monotonic() + ANSWER_TIMEOUT
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.settimeout(ANSWER_TIMEOUT)
        _connect(daemon)
        # A refusal may come before the request has been read, and says more than this would.
        with suppress(BrokenPipeError):
            daemon.sendall(line, socket.MSG_NOSIGNAL)
        answer = json.loads(_read_line(daemon, deadline))
    if isinstance(answer, dict) and "error" in answer:
        return Refusal(str(answer["error"]), int(answer.get("code", 1)))
    return None


def _given(values: dict[str, object]) -> dict[str, object]:
    return {key: value for key, value in values.items() if value is not None}


def _connect(daemon: socket.socket) -> None:
    # By way of a descriptor, because a socket's path may be only 107 bytes long.
    folder = os.open(run_dir(), os.O_PATH)
    try:
        daemon.connect(f"/proc/self/fd/{folder}/hints.sock")
    finally:
        os.close(folder)


def _read_line(daemon: socket.socket, deadline: float) -> bytes:
    line = b""
    while not line.endswith(b"\n"):
        time_left = deadline - time.monotonic()
        if time_left <= 0:
            raise TimeoutError("timed out")
        daemon.settimeout(time_left)
        part = daemon.recv(4096)
        line += part
        if not part or len(line) > MAX_ANSWER_BYTES:
            raise ValueError("the answer is cut short or too long")
    return line
