"""Runs the counting twins that read none of the user's memory, and so can wait for the end of the cell."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

import torch

from tritonscope.capture.collectors.counting.decode import Tallied
from tritonscope.capture.collectors.counting.run import LaunchCounter
from tritonscope.capture.collectors.counting.scratch import Budget, Scratch
from tritonscope.capture.collectors.counting.twins import Twins, compile_twins
from tritonscope.capture.launch.binary import Argument
from tritonscope.compat import runtime
from tritonscope.compat.runtime import Grid
from tritonscope.hardware import memory

ScratchOn = Callable[[int, int], Scratch]
"""Gets a device and its current stream."""
# Loading a twin waits for the device, and gives up if that takes long. So the queue stays short.
_MOST_UNREAD = 16


class LateTally:
    """Runs the twin once, for all the launches that share it. It keeps no tensor of the user's."""

    def __init__(
        self, twins: Twins, grid: Grid, arguments: Sequence[Argument], budget: Budget, scratch_on: ScratchOn
    ) -> None:
        self.twins, self._grid, self._arguments = twins, grid, arguments
        self._budget, self._scratch_on = budget, scratch_on
        self._tallied: Tallied | None = None

    @functools.cached_property
    def counter(self) -> LaunchCounter:
        return LaunchCounter(self.twins, self._grid, self._arguments, self._budget)

    @property
    def has_run(self) -> bool:
        return self._tallied is not None

    def start(self) -> Tallied:
        """Enqueues the twin, unless it has run, and waits for it only if its map is paged."""
        self._tallied = self._tallied or self._run(self.counter.start)
        return self._tallied

    def __call__(self) -> Tallied:
        if self._tallied is None or self._tallied.left_the_map():
            self._tallied = self._run(self.counter.count)
        return self._tallied

    def _run(self, run: Callable[[Scratch, Sequence[Argument]], Tallied]) -> Tallied:
        memory.give_back_spare()  # Earlier runs have left blocks that may be too small for this one.
        with torch.cuda.device(device := self.twins.binary.device):
            return run(self._scratch_on(device, runtime.current_stream()), self._arguments)


def run_together(tallies: Collection[LateTally], budget: Budget) -> None:
    """Compiles their twins in parallel, and runs many for each wait. Whichever fails will fail again."""
    twins = []
    for tally in tallies:
        with suppress(Exception):
            twins.append(tally.counter.twin)
    compile_twins(twins)
    unread: list[Tallied] = []
    unread_bytes = 0
    for tally in tallies:
        with suppress(Exception):
            unread.append(tally.start())
            unread_bytes += unread[-1].device_bytes
        if len(unread) == _MOST_UNREAD or unread_bytes > budget.counters:
            with suppress(Exception):
                Tallied.fetch_together(unread)
            unread, unread_bytes = [], 0
