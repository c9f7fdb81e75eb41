"""Turns what a counting twin left on the device into counts."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from tritonscope.capture.collectors.counting.scratch import Results
from tritonscope.capture.collectors.counting.twins import Twin
from tritonscope.errors import GaveUp, Unsupported
from tritonscope.ir.counting.marks import Flag
from tritonscope.model.counts import SECTOR_BYTES, Charge, Counts, runs_of
from tritonscope.model.notes import Code, Note


class OutOfBounds(Unsupported):
    """The launch leaves its tensors in a way that stopped its twin, so no other twin may run it either."""


class Tallied:
    """The result of a twin that may still be running. Every method waits for the current stream."""

    def __init__(self, twin: Twin, totals: Results, pages: Sequence[range] | None = None) -> None:
        self.twin = twin
        self.pages = pages
        """The runs of addresses that hold all that it touched, if a paged twin ran."""
        self._result: Results | tuple[Counts, bytes] = totals

    @property
    def device_bytes(self) -> int:
        """Gives the memory that it holds until it is read. This alone does not wait."""
        return 8 * (self._result.stop - self._result.start) if isinstance(self._result, Results) else 0

    @staticmethod
    def fetch_together(tallied: Iterable[Tallied]) -> None:
        """Makes one copy from the device for each slab, and then lets go of the device's memory."""
        by_slab: defaultdict[int, dict[Tallied, Results]] = defaultdict(dict)
        for each in tallied:
            if isinstance(each._result, Results):
                by_slab[id(each._result.slab)][each] = each._result
        for unread in by_slab.values():
            slabs, starts, stops = zip(*unread.values(), strict=True)
            first = min(starts)
            words = slabs[0][first : max(stops)].cpu().numpy()
            for each, (_, start, stop) in unread.items():
                each._result = _decode(each.twin, words[start - first : stop - first])
                each.twin.family.strays |= each.left_the_map()

    def left_the_map(self) -> bool:
        return _left_the_map(self.twin, self._flags)

    def reads_outside(self) -> bool:
        """Tells whether it may read what is not in its tensors' pages, which a later run could fault on."""
        return self.twin.needs.computed or self.reads_out_of_bounds()

    def reads_out_of_bounds(self) -> bool:
        flags = self._flags
        return bool(
            flags[Flag.FAR_READ] or flags[Flag.FAR_INDEX] or (flags[Flag.STRAY_READ] and not self.twin.paged)
        )

    def writes_outside(self) -> bool:
        return bool(self._flags[Flag.STRAY_WRITE])

    def holds_for_later_profiles(self) -> bool:
        """It does not if it could depend on where the tensors are, or a larger budget would give more."""
        leaves_its_tensors = self.twin.paged or self.reads_outside() or self.writes_outside()
        return not leaves_its_tensors and self.read().program_runs is not None

    def read(self) -> Counts:
        counts, flags = self._fetch()
        require_sound(self.twin, flags)
        return counts

    @property
    def _flags(self) -> bytes:
        return self._fetch()[1]

    def _fetch(self) -> tuple[Counts, bytes]:
        if isinstance(self._result, Results):
            self.fetch_together([self])
        assert not isinstance(self._result, Results)
        return self._result


def require_sound(twin: Twin, flags: bytes) -> None:
    if flags[Flag.GAVE_UP]:
        raise GaveUp(
            "a `while` loop of its twin did not end, so it may wait for another kernel, GPU or the host"
        )
    if flags[Flag.FAR_INDEX]:
        raise OutOfBounds(
            "it loads an index, a length or a condition from outside the tensor that it was given"
        )
    if flags[Flag.UNSOUND] or (flags[Flag.STRAY_READ] and flags[Flag.STRAY_WRITE]):
        raise (Unsupported if twin.needs.computed else OutOfBounds)(
            "it may act on what it writes through pointers that are not arguments, or out of bounds"
        )
    if _left_the_map(twin, flags):
        raise Unsupported("it began to touch memory outside the storages of its tensors: profile it again")


def _left_the_map(twin: Twin, flags: bytes) -> bool:
    return not twin.paged and bool(flags[Flag.STRAY_READ] or flags[Flag.STRAY_WRITE])


def _decode(twin: Twin, words: NDArray[np.int64]) -> tuple[Counts, bytes]:
    sites = len(twin.sites)
    flags = words[:1].tobytes()
    marked, *steps = words[1 : 2 + sites].tolist()
    per_program = words[2 + sites :]
    charges: Counter[Charge] = Counter()
    for site, count in zip(twin.sites, steps, strict=True):
        for charge, amount in site.items() if count else ():
            charges[charge] += amount * count

    notes = [Note(Code.FLOPS_PARTIAL, f"the flops of {name} are not counted") for name in twin.code.uncounted]
    if flags[Flag.UNPLACED]:
        why = "what it touches changes from run to run, or has no valid address"
        notes.append(Note(Code.BYTES_UNKNOWN, f"`bytes` is unknown: {why}"))
    counts = Counts(
        source="replayed" if twin.needs.stored or twin.needs.racy else "exact",
        charges=charges,
        unique_bytes=None if flags[Flag.UNPLACED] else marked * SECTOR_BYTES,
        program_runs=runs_of(per_program.reshape(sites, -1).T @ twin.site_sums) if per_program.size else None,
        notes=tuple(notes),
    )
    return counts, flags
