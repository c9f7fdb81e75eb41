"""Builds the native launch path, and binds its functions to what they need."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch

from tritonscope.capture.launch import declared
from tritonscope.capture.launch.spec import Repeat
from tritonscope.compat import native, runtime
from tritonscope.errors import Unsupported

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


class Listener(NamedTuple):
    """What the native listener reads and calls, for one profile. Keep it in step with module.cpp."""

    thread: Any
    timing: Any
    hidden_tag: int
    states: dict[Any, Any]
    places: dict[int, Any]
    sites: dict[bytes, Any]
    observe: Callable[..., Any]
    new_row: Callable[..., Any]
    seen: Callable[[Any], None]
    failed: Callable[[Any], None]
    shared_rows: object
    plain_types: tuple[type, ...] = _PLAIN_TYPES
    declared_names: tuple[str, ...] = declared.NAMES
    keep_failure: Callable[..., None] = runtime.keep_failure


class Keeper(NamedTuple):
    """What the native keeper needs for one group of launches. Keep it in step with keeper.h."""

    timing: Any
    hidden_tag: int
    copy: int
    """The address of the driver's function."""
    kept_for: dict[Any, Any]
    new_kept: Callable[..., Any]
    take: Callable[[int], int | None]
    size: int
    sources: tuple[tuple[int, int], ...]
    scalars: tuple[tuple[int, type], ...]
    granule: int
    page: int
    plain_types: tuple[type, ...] = _PLAIN_TYPES


class LaunchPath:
    """Gives native functions to put in the place of Python's. Raises `Unsupported` where there are none."""

    def __init__(self) -> None:
        self._native = extension()

    def listener(self, fields: Listener) -> runtime.Listener:
        listener: runtime.Listener = self._native.listener(fields)
        return listener

    def new_shared_rows(self) -> object:
        return self._native.shared_rows()

    def keeper(self, fields: Keeper) -> Repeat:
        keeper: Repeat = self._native.keeper(fields)
        return keeper

    def noting_method(self, original: Any, kernels: Any) -> Any:
        return self._native.noting_method((original, kernels))

    def noting_getter(self, original: Any, kernels: Any) -> Any:
        return self._native.noting_getter((original, kernels))

    def tagger(self, function: int, kind: int) -> Any:
        return self._native.tagger((function, kind))

    def launcher_method(self, in_python: Any, original: Any, kernels: Any, listener_for: Any) -> Any:
        return self._native.launcher_method((in_python, original, kernels, listener_for))


@functools.cache
def extension() -> Any:
    flags = [f"-DTENSOR_IMPL_WORD={runtime.word_of_tensor_impl()}"]
    return native.extension(Path(__file__).with_name("module.cpp"), "launch_path", "the launch path", flags)


def launch_path() -> LaunchPath | None:
    """Python's path gives the same profile, so its use needs no note. The doctor gives the reason for it."""
    try:
        return LaunchPath()
    except Unsupported:
        return None
