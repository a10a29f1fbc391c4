"""Announces the all-reduces of a PyTorch DistributedDataParallel model."""

# DDP compares a hook's annotations with its own types, so they must not be postponed.
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Optional
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.futures import Future
from torch.nn.parallel import DistributedDataParallel

from ._speaker import becomes_speaker
from ._steps import Steps
from ._trouble import contained

__all__ = ["register"]

Hook = Callable[[Any, dist.GradBucket], Future[torch.Tensor]]

# Not on the model, which may be pickled or copied.
_steps_of: WeakKeyDictionary[torch.nn.Module, Steps] = WeakKeyDictionary()


def register(
    ddp_model: DistributedDataParallel,
    hook: Optional[Hook] = None,
    state: object = None,
    *,
    job: Optional[str] = None,
    compression: float = 1.0,
) -> None:
    """Call it on every rank, in place of `ddp_model.register_comm_hook(state, hook)`.

    With no `hook`, gradients are averaged over the model's process group. `compression` is the
    share of their bytes that `hook` sends, such as 0.5 for fp16_compress_hook.
    """
    if hook is None:
        hook, state = allreduce_hook, ddp_model.process_group if state is None else state
    wrapped = _Wrapped(hook, state)
    ddp_model.register_comm_hook(wrapped, viplane_hook)
    with contained("the DDP hook's hints"):
        if becomes_speaker(job):
            ranks = dist.get_world_size(ddp_model.process_group)
            # A ring leaves a node once, however many of its ranks are there.
            sent_per_byte = compression * 2 * (ranks - 1) / ranks
            wrapped.steps = _steps_of[ddp_model] = Steps(sent_per_byte, job)
            ddp_model.register_forward_hook(_watch_for_backward)


@dataclasses.dataclass
class _Wrapped:
    hook: Hook
    state: object
    steps: Optional[Steps] = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        # DDP pickles its hooks' state with the model, though a copy runs no hook.
        return object, ()


def viplane_hook(wrapped: _Wrapped, bucket: dist.GradBucket) -> Future[torch.Tensor]:
    steps = wrapped.steps
    if steps is None:
        return wrapped.hook(wrapped.state, bucket)

    def finish(reduced: Future[torch.Tensor]) -> torch.Tensor:
        with contained("a bucket's end"):
            steps.bucket_finished()
        return reduced.value()

    with contained("a bucket"):
        gradients = bucket.buffer()
        nbytes = gradients.numel() * gradients.element_size()
        steps.bucket_began(nbytes, bucket.index() == 0, bucket.is_last())
    return wrapped.hook(wrapped.state, bucket).then(finish)


def _watch_for_backward(model: torch.nn.Module, _inputs: object, output: object) -> None:
    with contained("a forward pass"):
        steps = _steps_of.get(model)
        # No all-reduce follows in no_sync(), or in an evaluation.
        if steps is None or not (torch.is_grad_enabled() and model.require_backward_grad_sync):
            return

        def announce(_gradient: torch.Tensor) -> None:
            with contained("a backward pass"):
                steps.backward_began()

        steps.forward_ended()
        for tensor in _tensors_in(output):
            # A hook on a leaf would stay there for good.
            if tensor.grad_fn is not None:
                tensor.register_hook(announce)


def _tensors_in(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from _tensors_in(item)
    elif isinstance(value, Mapping):
        yield from _tensors_in(list(value.values()))
    elif dataclasses.is_dataclass(value):
        yield from _tensors_in([getattr(value, field.name) for field in dataclasses.fields(value)])
