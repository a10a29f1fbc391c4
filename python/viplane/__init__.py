"""Tells the node's viplane what a training job is doing.

No call waits for the daemon, and none raises: trouble goes to the logger "viplane", once for each
kind. A job's name is the `job` argument, else $VIPLANE_JOB, else $SLURM_JOB_ID. The daemon's folder
is $VIPLANE_RUN_DIR, else /run/viplane.
"""

import importlib
from typing import TYPE_CHECKING

from ._checkpoint import Checkpoint, checkpoint
from ._hints import Phase, burst, end, phase, start

__all__ = ["Checkpoint", "Phase", "burst", "checkpoint", "end", "phase", "start"]

if TYPE_CHECKING:
    from . import ddp as ddp
else:

    def __getattr__(name: str) -> object:
        # It imports torch, so it is loaded only for those who use it.
        if name == "ddp":
            return importlib.import_module(".ddp", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
