"""One rank of a DDP job on Gloo, which trains the same model without viplane's hook and with it.

It prints a line of JSON: whether the parameters came out the same, and the hints that it gave.
Then it stays in a checkpoint until a line comes on stdin.
"""

import argparse
import contextlib
import copy
import json
import sys

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.nn.parallel import DistributedDataParallel

import viplane
from viplane import _courier, _protocol

STEPS = 4


def new_model() -> DistributedDataParallel:
    torch.manual_seed(0)
    layers = [torch.nn.Linear(100, 100) for _ in range(4)]
    # PyTorch's first bucket takes a megabyte, so this makes for several.
    layers += [torch.nn.Linear(100, 3000)]
    return DistributedDataParallel(torch.nn.Sequential(*layers), bucket_cap_mb=0.05)


def train(model: DistributedDataParallel) -> torch.Tensor:
    """Each step accumulates two batches, and is followed by an evaluation."""
    torch.manual_seed(1 + dist.get_rank())
    for _ in range(STEPS):
        for context in (model.no_sync, contextlib.nullcontext):
            with context():
                model(torch.randn(8, 100)).square().mean().backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.1 * parameter.grad
            model.zero_grad()
            model(torch.randn(8, 100))
    return torch.cat([parameter.detach().flatten() for parameter in model.parameters()])


def record_hints() -> list[dict[str, object]]:
    """Those that the daemon takes from now on."""
    taken = []

    def exchange(hint: _protocol.Hint) -> _protocol.Refusal | None:
        refusal = _protocol.exchange(hint)
        if not refusal:
            taken.append(hint.details)
        return refusal

    vars(_courier).update(exchange=exchange, FLUSH_TIMEOUT=60)
    return taken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rank", type=int, required=True)
    parser.add_argument("--store", required=True, help="ADDRESS:PORT of rank 0")
    parser.add_argument("--fp16", action="store_true", help="wrap a hook that compresses")
    args = parser.parse_args()

    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"tcp://{args.store}", rank=args.rank, world_size=2)
    plain, hinted, hints = new_model(), new_model(), record_hints()
    if args.fp16:
        plain.register_comm_hook(None, fp16_compress_hook)
        viplane.ddp.register(hinted, fp16_compress_hook, compression=0.5)
    else:
        viplane.ddp.register(hinted)
    expected, found = train(plain), train(hinted)
    copy.deepcopy(hinted)
    _courier.courier().flush()
    result = {"same": torch.equal(expected, found), "parameters": len(found), "hints": hints}
    print(json.dumps(result), flush=True)
    with viplane.checkpoint():
        sys.stdin.readline()


if __name__ == "__main__":
    main()
