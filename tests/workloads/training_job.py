"""One rank of a training job on Gloo, with a data loader and real compute.

Rank 0 prints each step's seconds. A line on stdin plants a fault: "loader SECONDS" makes each batch
take that long to load, and "straggle SECONDS" adds that to each of this rank's steps.
"""

import argparse
import multiprocessing
import sys
import threading
import time
from collections.abc import Iterator

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, IterableDataset

WIDTH = 256
LAYER_BYTES = 4 * WIDTH * WIDTH
MAX_STEPS = 20_000

forks = multiprocessing.get_context("fork")
faults = {"loader": forks.Value("d", 0.0), "straggle": forks.Value("d", 0.0)}


class Batches(IterableDataset):  # type: ignore[misc]
    def __init__(self, rows: int) -> None:
        self.batch = torch.randn(rows, WIDTH)

    def __iter__(self) -> Iterator[torch.Tensor]:
        for _ in range(MAX_STEPS):
            time.sleep(faults["loader"].value)
            yield self.batch.clone()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rank", type=int, required=True)
    parser.add_argument("--ranks", type=int, required=True)
    parser.add_argument("--store", required=True, help="ADDRESS:PORT of rank 0")
    parser.add_argument("--bytes", type=int, required=True, help="of gradients")
    parser.add_argument("--rows", type=int, required=True, help="in a batch")
    # The other jobs sleep for their compute, and are told how long.
    return parser.parse_known_args()[0]


def plant_faults() -> None:
    for line in sys.stdin:
        name, seconds = line.split()
        faults[name].value = float(seconds)


def main() -> None:
    args = parse_arguments()
    torch.set_num_threads(1)
    dist.init_process_group(
        "gloo", init_method=f"tcp://{args.store}", rank=args.rank, world_size=args.ranks
    )
    layers = [torch.nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(args.bytes // LAYER_BYTES)]
    model = DistributedDataParallel(torch.nn.Sequential(*layers, torch.nn.Tanh()))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batches = iter(
        DataLoader(
            Batches(args.rows), batch_size=None, num_workers=1, multiprocessing_context=forks
        )
    )
    # Only after the fork, which would wait for the lock on stdin.
    threading.Thread(target=plant_faults, daemon=True).start()

    started = time.perf_counter()
    for batch in batches:
        time.sleep(faults["straggle"].value)
        optimizer.zero_grad(set_to_none=True)
        model(batch).square().mean().backward()
        optimizer.step()
        ended = time.perf_counter()
        if args.rank == 0:
            print(ended - started, flush=True)
        started = ended


if __name__ == "__main__":
    main()
