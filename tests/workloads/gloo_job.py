"""One rank of a PyTorch job on Gloo, with a sleep for its compute.

Rank 0 prints each all-reduce's time in seconds, one to a line.
"""

import argparse
import random
import sys
import time

import torch
import torch.distributed as dist


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rank", type=int, required=True)
    parser.add_argument("--ranks", type=int, required=True)
    parser.add_argument("--store", required=True, help="ADDRESS:PORT of rank 0")
    parser.add_argument("--bytes", type=int, required=True)
    parser.add_argument("--compute", type=float, required=True, help="seconds")
    parser.add_argument("--jitter", type=float, default=0.0, help="a share of the compute time")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument(
        "--told", action="store_true", help="step at each line of stdin; reconnect at 'reconnect'"
    )
    args = parser.parse_args()

    torch.set_num_threads(1)
    dist.init_process_group(
        "gloo", init_method=f"tcp://{args.store}", rank=args.rank, world_size=args.ranks
    )
    gradients = torch.zeros(args.bytes // 4)
    same_on_all_ranks = random.Random(1)
    group = None
    for order in sys.stdin if args.told else ["step"] * args.steps:
        if order.strip() == "reconnect":
            group = dist.new_group()
            continue
        time.sleep(args.compute * (1 + same_on_all_ranks.uniform(-args.jitter, args.jitter)))
        started = time.perf_counter()
        dist.all_reduce(gradients, group=group)
        if args.rank == 0:
            print(time.perf_counter() - started, flush=True)


if __name__ == "__main__":
    main()
