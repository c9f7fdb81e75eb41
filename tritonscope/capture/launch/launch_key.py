"""Tells, in a few microseconds, whether a launch repeats an earlier one of its binary."""

from __future__ import annotations

import functools
from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

from tritonscope.capture.launch.binary import Binary, Pointer
from tritonscope.capture.launch.far_memory import is_any_far
from tritonscope.capture.launch.spec import Known
from tritonscope.compat import compiler
from tritonscope.compat.runtime import Grid
from tritonscope.model.counts import SECTOR_BYTES

_KEYS_KEPT = 16


class Recipe(NamedTuple):
    """What the native launch path puts into a binary's keys. Keep it in step with its module.cpp."""

    values: tuple[int, ...]
    pointers: tuple[int, ...]
    """Both hold positions among a launch's arguments."""
    declares: bool


class LaunchKeys:
    """Gives equal keys to launches with the same row and, where counts are static, the same counts.

    A key has how tensors lie in their storages and how those overlap, but not where they are. So a new
    output tensor is still a repeat, and so is a new value of an argument that is not in `deciding`, which
    holds positions among the IR's arguments.
    """

    def __init__(self, binary: Binary, deciding: Collection[int]) -> None:
        self._binary, self._deciding = binary, deciding
        pointers = tuple(i for i in binary.passed if binary.types[i][:1] == "*")
        values = tuple(i for position, i in enumerate(binary.passed) if position in deciding)
        is_plain = binary.is_flat and set(values).isdisjoint(pointers)
        self.recipe = Recipe(values, pointers, binary.declares) if is_plain else None
        self._known: dict[Hashable, Known] = {}

    def known(self, key: Hashable, grid: Grid, args: Sequence[Any]) -> Known:
        """Gives what is known of a key, perhaps from an earlier profile, so that a rerun costs less."""
        known = self._known.pop(key, None)
        if not known or known.call.far or self._hides_far_memory(args):
            known = Known(self._binary.call(grid, args))
        self._known[key] = known
        return known

    def keep_only_the_latest(self) -> None:
        self._known = dict(list(self._known.items())[-_KEYS_KEPT:])

    def key(self, grid: Grid, args: Sequence[Any]) -> Hashable:
        if not (recipe := self.recipe):
            return self._general_key(grid, args)
        parts: list[Hashable] = [grid]
        spans: list[tuple[int, int]] = []
        try:
            for i in recipe.values:
                parts.append(args[i])
            for i in recipe.pointers:
                tensor = args[i]
                storage = tensor.untyped_storage()
                parts += (
                    tensor.shape,
                    tensor.stride(),
                    tensor.storage_offset(),
                    tensor.dtype,
                    tensor.get_device(),
                )
                _place(storage.data_ptr(), storage.nbytes(), spans, parts)
        except AttributeError:  # A pointer that is not a tensor.
            return self._general_key(grid, args)
        return tuple(parts)

    def _hides_far_memory(self, args: Sequence[Any]) -> bool:
        """A key from a recipe does not say which memory a tensor is in. The general key does."""
        pointers = self.recipe.pointers if self.recipe else ()
        return is_any_far([args[i] for i in pointers], self._binary.device)

    def _general_key(self, grid: Grid, args: Sequence[Any]) -> Hashable:
        arguments = self._binary.arguments(args)
        parts: list[Hashable] = [self._binary.call(grid, args)]
        spans: list[tuple[int, int]] = []
        for position, each in enumerate(arguments):
            if position in self._deciding:
                parts.append(each)
            if isinstance(each, Pointer):
                parts.append(each.address - each.storage.start)
                _place(each.storage.start, len(each.storage), spans, parts)
        return tuple(parts)


@functools.lru_cache(compiler.KERNELS_KEPT)
def keys_of(binary: Binary, deciding: frozenset[int]) -> LaunchKeys:
    return LaunchKeys(binary, deciding)


def _place(start: int, size: int, spans: list[tuple[int, int]], parts: list[Hashable]) -> None:
    """Adds a storage to `spans`, and to `parts` how it lies against sectors and the storages before it."""
    first, stop = start - start % SECTOR_BYTES, start + size
    parts += (start - first, size)
    for span in spans:
        if first < span[1] and span[0] < stop:
            parts.append((spans.index(span), first - span[0]))
    spans.append((first, stop))
