"""Jobs that use the viplane module. The argument names one, which fails if anything is amiss."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from importlib import resources

import viplane
from viplane import _checkpoint, _courier


class Warnings(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []
        logging.getLogger("viplane").addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())

    def count(self, text: str) -> int:
        return sum(text in message for message in self.messages)


def installed() -> None:
    assert viplane.__file__.startswith(os.environ["PYTHONPATH"])
    assert resources.files("viplane").joinpath("py.typed").is_file()
    assert "torch" not in sys.modules and threading.active_count() == 1
    viplane.start()
    viplane.phase("loading")


def checkpoints() -> None:
    with viplane.checkpoint(10**12, deadline=1.0, job="infeasible") as answer:
        assert "infeasible" in (answer.wait(60) or "") and not answer.accepted
    with viplane.checkpoint(10**6, deadline=600.0, peer="10.77.0.2", job="feasible") as answer:
        assert answer.wait(60) is None and answer.accepted
    try:
        with viplane.checkpoint(urgent=True, job="failing"):
            raise KeyError
    except KeyError:
        pass
    else:
        raise AssertionError("the exception was swallowed")
    _checkpoint.LIFETIME = 4.0
    with viplane.checkpoint(job="long"):
        time.sleep(6)
    viplane.end(job="long")


def without_an_answer() -> None:
    """If each hint waited for a hung daemon, this would take hours."""
    warnings = Warnings()
    for _ in range(2):
        with viplane.checkpoint(1000, deadline=1.0) as answer:
            assert answer.wait(60) is None and not answer.accepted
    for _ in range(10_000):
        viplane.burst(1000, 0.01)
        viplane.phase("compute")
    viplane.burst(1000, float("nan"))
    assert _courier.courier()._errands.qsize() <= _courier.MAX_WAITING
    assert warnings.count(os.environ["EXPECTED"]) == 1, warnings.messages
    assert warnings.count("was left out") == 1 and len(warnings.messages) <= 4, warnings.messages


def forks() -> None:
    def work() -> None:
        viplane.phase("loading", job="worker")

    with viplane.checkpoint(job="parent") as answer:
        answer.wait(60)
        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start()
        worker.join()
        if os.fork() == 0:
            # It leaves the block, which must not end its parent's checkpoint.
            sys.exit()
        assert os.wait()[1] == 0 and worker.exitcode == 0
        viplane.phase("evaluation", job="parent")
        _courier.courier().flush()
        os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    # The tests may share a core, and must not lose a hint to that.
    if sys.argv[1] != "without_an_answer":
        _courier.FLUSH_TIMEOUT = 60
    globals()[sys.argv[1]]()
