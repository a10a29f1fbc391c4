"""One rank of a DistributedDataParallel job on Gloo, with sleeps for its compute.

Rank 0 saves checkpoints to a remote store while the steps go on. It prints "step SECONDS" and
"checkpoint SECONDS" as each ends.
"""

import argparse
import random
import socket
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import viplane

WIDTH = 512
LAYER_BYTES = 4 * WIDTH * WIDTH
BACKWARD_SECONDS = 0.01
STORE_TIMEOUT = 20.0


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rank", type=int, required=True)
    parser.add_argument("--ranks", type=int, required=True)
    parser.add_argument("--store", required=True, help="ADDRESS:PORT of rank 0")
    parser.add_argument("--bytes", type=int, required=True, help="of gradients")
    parser.add_argument("--compute", type=float, required=True, help="a forward pass's seconds")
    parser.add_argument("--jitter", type=float, default=0.0, help="a share of the compute time")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--save-to", help="ADDRESS:PORT that takes checkpoints")
    parser.add_argument("--save-every", type=int, default=10, help="steps")
    parser.add_argument("--save-copies", type=int, default=10, help="a checkpoint's size in models")
    parser.add_argument("--hints", action="store_true", help="tell viplane what the job does")
    return parser.parse_args()


def build_model(args: argparse.Namespace) -> torch.nn.Module:
    same_on_all_ranks = random.Random(1)

    def slow_forward(_layer: torch.nn.Module, _inputs: object) -> None:
        time.sleep(args.compute * (1 + same_on_all_ranks.uniform(-args.jitter, args.jitter)))

    def slow_backward(_layer: torch.nn.Module, _inputs: object, output: torch.Tensor) -> None:
        output.register_hook(lambda _gradient: time.sleep(BACKWARD_SECONDS))

    layers = [torch.nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(args.bytes // LAYER_BYTES)]
    layers[0].register_forward_pre_hook(slow_forward)
    layers[-1].register_forward_hook(slow_backward)
    return torch.nn.Sequential(*layers, torch.nn.Tanh())


def report(what: str, started: float) -> None:
    # In one write, since two threads report.
    sys.stdout.write(f"{what} {time.perf_counter() - started}\n")
    sys.stdout.flush()


def save(state: list[torch.Tensor], address: str) -> None:
    started = time.perf_counter()
    host, port = address.rsplit(":", 1)
    with socket.create_connection((host, int(port)), STORE_TIMEOUT) as store:
        with store.makefile("wb") as file:
            torch.save(state, file)
        # The store closes its end once it has everything.
        store.shutdown(socket.SHUT_WR)
        store.recv(1)
    report("checkpoint", started)


def save_with_hint(state: list[torch.Tensor], address: str) -> None:
    nbytes = sum(tensor.numel() * tensor.element_size() for tensor in state)
    with viplane.checkpoint(nbytes) as answer:
        save(state, address)
    # The package lets a job go on unheard, but then a benchmark would compare nothing.
    if not answer.accepted:
        raise RuntimeError(f"viplane did not take the hint: {answer.refusal}")


def main() -> None:
    args = parse_arguments()
    torch.set_num_threads(1)
    torch.manual_seed(1)
    dist.init_process_group(
        "gloo", init_method=f"tcp://{args.store}", rank=args.rank, world_size=args.ranks
    )
    model = DistributedDataParallel(build_model(args))
    if args.hints:
        viplane.ddp.register(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    # Stands for the snapshot that asynchronous checkpointing takes, and costs a step no copying.
    state = [layer.detach().clone() for layer in list(model.parameters()) * args.save_copies]
    saver = ThreadPoolExecutor(max_workers=1)
    saving: Future[None] | None = None

    for step in range(args.steps):
        started = time.perf_counter()
        if args.rank == 0 and args.save_to and step % args.save_every == 0:
            if saving:
                saving.result()
            saving = saver.submit(save_with_hint if args.hints else save, state, args.save_to)
        optimizer.zero_grad(set_to_none=True)
        model(torch.randn(1, WIDTH)).square().mean().backward()
        optimizer.step()
        if args.rank == 0:
            report("step", started)


if __name__ == "__main__":
    main()
