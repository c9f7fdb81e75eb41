"""What a kernel's `launch_metadata` function declares."""

from __future__ import annotations

from typing import NamedTuple

from tritonscope.model.counts import WIDTHS, Work

# A width does not say which unit does the work. The fastest one keeps the floor a lower bound.
_FASTEST = {8: "fp8", 16: "fp16", 32: "tf32", 64: "fp64"}


class Declared(NamedTuple):
    """A tuple, so that it is quick to hash."""

    name: str | None = None
    counts: tuple[tuple[str, int], ...] = ()
    notes: tuple[str, ...] = ()

    def columns(self) -> dict[str, int]:
        columns = dict(self.counts)
        if columns and (work := self.work()):
            columns.setdefault("flops", sum(work.values()))
        return columns

    def work(self) -> dict[Work, int]:
        counts = dict(self.counts)
        widths = [width for width in WIDTHS if f"flops{width}" in counts]
        return {Work("tensor", _FASTEST[width]): counts[f"flops{width}"] for width in widths}


NOTHING_DECLARED = Declared()
