"""A stream that twins run on, and the device memory that they may use."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from tritonscope.compat import runtime
from tritonscope.compat.runtime import Grid
from tritonscope.hardware import memory, waiting

_SLAB_WORDS = 1 << 15
_BUFFER_STEP = 1 << 16
SCRATCHES_KEPT = 2


class Budget:
    """Shares out the scratch memory, among `SCRATCHES_KEPT` streams and one paged run."""

    def __init__(self, size: int) -> None:
        self.counters = self.tables = self.kept = size // 16
        self.kept_for_one_launch = self.kept // 64
        self.direct_map = size // 8
        self.window = size // 32 * 8
        self._for_programs = size // 16 * 3

    def keeps_programs(self, size: int) -> bool:
        """Takes from the share for per-program counts that stay on the device until the profile ends."""
        if fits := size <= self._for_programs:
            self._for_programs -= size
        return fits


class Results(NamedTuple):
    """The int64 values of one run on the device. They may share their slab with those of other runs."""

    slab: torch.Tensor
    start: int
    stop: int

    @property
    def address(self) -> int:
        return self.slab.data_ptr() + 8 * self.start


class Scratch:
    """The memory that twins reuse on one stream during a profile. That stream must be torch's current one."""

    def __init__(self, device: torch.device, stream: int) -> None:
        self.device, self._stream = device, stream
        self._buffer: torch.Tensor | None = None
        self._slab, self._slab_used = self.zeros(0), 0

    def launch(self, kernel: Any, grid: Grid, args: Sequence[Any]) -> None:
        runtime.launch(kernel, grid, args, self._stream)

    def drains(self) -> bool:
        return waiting.stream_drains()

    def load(self, kernels: Sequence[Any]) -> None:
        waiting.require_idle(self.device)
        for kernel in kernels:
            runtime.load(kernel)

    def zeros(self, size: int, dtype: torch.dtype = torch.uint8) -> torch.Tensor:
        return memory.empty(size * dtype.itemsize, self.device).view(dtype).zero_()

    def with_zeros(self, size: int, use: Callable[[int], None]) -> None:
        """`use` gets the address of zeroed bytes, and leaves them zeroed. If it fails, they are let go."""
        buffer, self._buffer = self._buffer, None
        if buffer is None or buffer.numel() < size:
            del buffer
            # It grows in steps, or each of many growing launches would take a new block from the driver.
            buffer = self.zeros(size + -size % _BUFFER_STEP)
        use(buffer.data_ptr())
        self._buffer = buffer

    def results(self, words: int) -> Results:
        """Gives zeroed int64 values, for a run to put its results in."""
        if words > _SLAB_WORDS // 8:
            return Results(self.zeros(words, torch.int64), 0, words)
        if self._slab_used + words > self._slab.numel():
            self._slab, self._slab_used = self.zeros(_SLAB_WORDS, torch.int64), 0
        self._slab_used += words
        return Results(self._slab, self._slab_used - words, self._slab_used)
