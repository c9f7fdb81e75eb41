"""Counts launches, by running their twin."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from tritonscope.capture.collectors.counting.decode import Tallied, require_sound
from tritonscope.capture.collectors.counting.reduce import enqueue_tally
from tritonscope.capture.collectors.counting.scratch import Budget, Scratch
from tritonscope.capture.collectors.counting.twins import Twin, Twins
from tritonscope.capture.launch import sectors
from tritonscope.capture.launch.binary import Argument, Pointer
from tritonscope.capture.launch.private_memory import Copies
from tritonscope.compat.runtime import Grid
from tritonscope.errors import GaveUp, Unsupported
from tritonscope.hardware.waiting import LONGEST_WAIT_S
from tritonscope.ir.counting.marks import FLAG_BYTES, LEVEL_BITS, Parameter
from tritonscope.model.counts import SECTOR_BYTES

# Where programs share counters, they spread over this many, so that their atomics rarely collide.
_SHARED_STRIPES = 256
_COUNTERS, _STRIPES, _MAP, _LENGTH, _WINDOW = map(
    Parameter, ("counters", "stripes", "map", "length", "window")
)
# All launches share these few, which leaves the garbage collector less to look through.
_parameter = functools.cache(Parameter)
_OF_A_POINTER: dict[str, Callable[[Pointer], int]] = {
    "first_sector": lambda pointer: sectors.spanned(pointer.storage).start,
    "first_readable": lambda pointer: sectors.spanned(pointer.readable).start,
    "readable": lambda pointer: len(sectors.spanned(pointer.readable)),
}


class LaunchCounter:
    """Serves all launches whose grid is the same, and whose storages have the same sizes and overlaps."""

    def __init__(self, twins: Twins, grid: Grid, arguments: Sequence[Argument], budget: Budget) -> None:
        if len(arguments) != twins.store_free.arity:
            raise Unsupported("its arguments do not line up with its IR")
        if math.prod(grid) >= 1 << 31:
            raise Unsupported("its grid has 2³¹ programs or more, and Triton's launcher may skip such a grid")
        self._twins, self._grid, self._budget = twins, grid, budget
        storages = [
            sectors.spanned(each.storage) if isinstance(each, Pointer) else range(0) for each in arguments
        ]
        self._kept = twins.writes_to_keep(storages)
        needs = twins.needs(self._kept)
        self.stored = needs.stored
        """The arguments that the twin needs private copies of."""

        places = [_parameter("reads_at", i) for i in needs.read]
        places += [_parameter("writes_at", i) for i in needs.written]
        starts, length = sectors.place([(storages[i], name == "writes_at") for name, i in places])
        self._length = length + -length % 8
        self._fixed = dict(zip(places, starts, strict=True))
        self._fixed |= {_parameter("sectors", i): len(storage) for i, storage in enumerate(storages)}
        self._fits_direct_map = not needs.computed and self._length <= budget.direct_map
        self._has_run = False

    @property
    def twin(self) -> Twin:
        return self._twins.twin(self._kept, self._twins.strays or not self._fits_direct_map)

    def start(self, scratch: Scratch, arguments: Sequence[Argument]) -> Tallied:
        """Enqueues a twin that writes nothing. If it has left its map, `count` must follow."""
        return self._run(self.twin, scratch, arguments, None)

    def count(self, scratch: Scratch, arguments: Sequence[Argument], copies: Copies | None = None) -> Tallied:
        """A twin's first run is waited for, to learn whether it strays or gives up. Later ones are not."""
        twin = self.twin
        arguments = copies.redirect(arguments) if copies else arguments
        is_first = not twin.has_run or (twin.needs.awaited and not self._has_run)
        tallied = self._run(twin, scratch, arguments, copies)
        if (is_first or twin.needs.static) and not self._twins.untried and scratch.drains():
            if tallied.left_the_map():
                tallied = self._run(self.twin, scratch, arguments, copies)
            tallied.read()
        return tallied

    def touched(self, scratch: Scratch, arguments: Sequence[Argument]) -> Sequence[range] | None:
        """Finds the runs of addresses that a launch touches. Gives None if another run might touch others."""
        twin = self._twins.twin(self._kept, True)
        if twin.needs.stored or twin.needs.racy:
            return None
        tallied = self._run(twin, scratch, arguments, None)
        return None if tallied.read().unique_bytes is None else tallied.pages

    def _run(
        self, twin: Twin, scratch: Scratch, arguments: Sequence[Argument], copies: Copies | None
    ) -> Tallied:
        programs, sites = math.prod(self._grid), len(twin.sites)
        size = 8 * sites * programs
        keep = size <= self._budget.counters and (twin.needs.static or self._budget.keeps_programs(size))
        run = _Run(
            twin, scratch, self._grid, programs if keep else min(programs, _SHARED_STRIPES), keep, copies
        )
        run.values |= self._fixed
        for parameter in twin.code.parameters:
            if parameter.name == "argument":
                run.values[parameter] = _bits(arguments[parameter.argument])
            elif (read := _OF_A_POINTER.get(parameter.name)) and isinstance(
                pointer := arguments[parameter.argument], Pointer
            ):
                run.values[parameter] = read(pointer)
        if twin.paged:
            run.paged(self._budget)
        else:
            run.direct(self._length)
        twin.has_run = self._has_run = True
        return Tallied(twin, run.totals, run.pages)


class _Run:
    """Runs a counting twin over one launch's arguments, with a direct map or with a paged one."""

    def __init__(
        self, twin: Twin, scratch: Scratch, grid: Grid, stripes: int, keep: bool, copies: Copies | None
    ) -> None:
        self._twin, self._scratch, self._grid, self._copies = twin, scratch, grid, copies
        self._kernel, self._tally_kernel = twin.kernels(scratch)
        self._sites, self._stripes, self._keep = len(twin.sites), stripes, keep
        self._counter_bytes = 8 * self._sites * stripes
        self.values = {_STRIPES: stripes}
        self.pages: list[range] | None = None
        self.totals = scratch.results(2 + self._sites * (1 + keep * stripes))

    def direct(self, length: int) -> None:
        def use(buffer: int) -> None:
            self._launch(buffer, length)
            self._tally(buffer, length, self._sites)

        self._scratch.with_zeros(self._counter_bytes + length + FLAG_BYTES, use)

    def paged(self, budget: Budget) -> None:
        """The host waits twice, to size each level by what the one above has marked."""
        tables = []  # The twin has only their addresses, so this keeps them alive.
        surveys = []
        length = 2 << LEVEL_BITS[0]  # for reads, and for writes
        for level, bits in enumerate(LEVEL_BITS[1:]):
            if 5 * length > max(budget.tables, 1 << 22):
                raise Unsupported("it touches memory in too many places for the scratch budget")
            surveys.append(numbers := self._survey(length))
            tables.append(table := self._scratch.zeros(length, torch.int32).copy_(torch.from_numpy(numbers)))
            self.values[Parameter("table", level)] = table.data_ptr()
            length = int(numbers.max(initial=0)) << bits

        self.pages = _touched_pages(*surveys)
        window = min(length, budget.window)
        buffer = self._scratch.zeros(self._counter_bytes + window + FLAG_BYTES)
        for start in range(0, max(length, 1), max(window, 1)):
            self.values[_WINDOW] = start
            self._launch(buffer.data_ptr(), window)
            self._tally(buffer.data_ptr(), window, 0 if start else self._sites)

    def _survey(self, length: int) -> NDArray[np.int32]:
        """Numbers the entries that a run marks, from 1."""
        buffer = self._scratch.zeros(self._counter_bytes + length + FLAG_BYTES)
        self._launch(buffer.data_ptr(), length)
        if not self._scratch.drains():
            raise GaveUp(
                f"it needs the host to wait for its stream, which stayed busy for {LONGEST_WAIT_S} s"
            )
        # On the host, since torch's own scan would take its working memory from torch's allocator.
        found = buffer[self._counter_bytes :].cpu().numpy()
        require_sound(self._twin, found[-FLAG_BYTES:].tobytes())
        marks = found[:-FLAG_BYTES]
        numbers: NDArray[np.int32] = marks.cumsum(dtype=np.int32) * marks
        return numbers

    def _launch(self, buffer: int, length: int) -> None:
        if self._copies:
            self._copies.reset()
        self.values.update({_COUNTERS: buffer, _MAP: buffer + self._counter_bytes, _LENGTH: length})
        self._scratch.launch(
            self._kernel, self._grid, [self.values.get(each, 0) for each in self._twin.code.parameters]
        )

    def _tally(self, buffer: int, length: int, sites: int) -> None:
        totals, marks = self.totals.address, buffer + self._counter_bytes
        enqueue_tally(
            self._scratch, self._tally_kernel, totals, buffer, sites, self._stripes, self._keep, marks, length
        )


def _touched_pages(regions: NDArray[np.int32], pages: NDArray[np.int32]) -> list[range]:
    """Reads the two tables of a paged twin, and gives the runs of addresses that they mark."""
    # The first table has the regions that are read, and then those that are written.
    region_numbers = np.flatnonzero(regions) % (1 << LEVEL_BITS[0])
    slot, within = np.divmod(np.flatnonzero(pages), 1 << LEVEL_BITS[1])
    numbers = np.unique(region_numbers[slot] << LEVEL_BITS[1] | within)
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1) if numbers.size else []
    size = SECTOR_BYTES << LEVEL_BITS[2]
    return [range(int(run[0]) * size, (int(run[-1]) + 1) * size) for run in runs]


def _bits(argument: Argument) -> int:
    """Gives the i64 that the twin takes for an argument."""
    if isinstance(argument, float):
        return int.from_bytes(struct.pack("<d", argument), "little", signed=True)
    number = argument.address if isinstance(argument, Pointer) else argument
    return number - (1 << 64) if number >= 1 << 63 else number
