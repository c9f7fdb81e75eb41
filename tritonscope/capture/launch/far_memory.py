"""Finds the arguments of a launch that do not point into its own device's memory."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch

from tritonscope.compat import backends, runtime
from tritonscope.errors import Unsupported
from tritonscope.hardware.device import far_place
from tritonscope.model.far_memory import HOST, FarArgument


def far_arguments(arguments: Mapping[str, Any], device: int) -> tuple[FarArgument, ...]:
    return tuple(each for name, value in arguments.items() for each in _far(name, value, device))


def is_any_far(tensors: Iterable[Any], device: int) -> bool:
    return any(_place(each, device) for each in tensors if hasattr(each, "data_ptr"))


def require_reachable(values: Iterable[Any]) -> None:
    """Triton's launcher refuses a tensor in pageable memory. A twin gets bare addresses, and would fault."""
    for storage in filter(None, map(runtime.storage_of, values)):
        if storage.device.type == "cpu" and torch.cuda.is_available() and not storage.is_pinned():
            raise Unsupported("it is given a tensor that the GPU cannot reach")


def _far(name: str, value: Any, device: int) -> Iterator[FarArgument]:
    if isinstance(value, tuple):
        for index, item in enumerate(value):
            yield from _far(f"{name}.{index}", item, device)
    elif hasattr(value, "block_shape"):  # A tensor descriptor has its tensor as `base`.
        yield from _far(name, value.base, device)
    elif hasattr(value, "data_ptr") and (place := _place(value, device)):
        storage = runtime.storage_of(value)
        yield FarArgument(name, place, sys.maxsize if storage is None else storage.nbytes())


def _place(tensor: Any, device: int) -> str | None:
    """Names a far tensor's place. It prefers the driver, since torch takes a mapping of one for local."""
    if not backends.is_hip():
        return far_place(tensor.data_ptr(), device)
    if (storage := runtime.storage_of(tensor)) is None or storage.device.index == device:
        return None
    return str(storage.device) if storage.is_cuda else HOST if storage.is_pinned() else None
