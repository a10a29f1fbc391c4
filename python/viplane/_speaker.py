"""Chooses the one rank that speaks for a job on a node.

It is the first to bind a name in the abstract socket namespace. That needs no collective and no
launcher's variables, and the name is free again as soon as its holder has ended.
"""

from __future__ import annotations

import errno
import os
import socket
import zlib

from ._protocol import job_name, run_dir

_held: dict[str, socket.socket] = {}


def becomes_speaker(job: str | None) -> bool:
    whose = zlib.crc32(ascii((run_dir(), job_name(job))).encode())
    name = f"\0viplane-speaker-{os.getuid()}-{whose:08x}"
    if name in _held:
        return True
    claim = socket.socket(socket.AF_UNIX)
    try:
        claim.bind(name)
    except OSError as error:
        claim.close()
        # Where there can be no choice, too many speakers are better than none.
        return error.errno != errno.EADDRINUSE
    _held[name] = claim
    return True


def _let_go() -> None:
    """A DataLoader's worker may outlive its rank, and must not keep the next from speaking."""
    while _held:
        _held.popitem()[1].close()


os.register_at_fork(after_in_child=_let_go)
