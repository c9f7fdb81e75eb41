"""The flops and bytes of one launch."""

from __future__ import annotations

import linecache
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tritonscope.model.notes import Note

SECTOR_SHIFT = 5
SECTOR_BYTES = 1 << SECTOR_SHIFT

AccessKind = Literal["load", "store", "atomic"]
Unit = Literal["tensor", "vector"]

WIDTHS = (8, 16, 32, 64)
DTYPE_WIDTHS = {"fp4": 8, "int8": 8, "fp8": 8, "fp16": 16, "bf16": 16, "tf32": 32, "fp32": 32, "fp64": 64}
# GeForce cards run these forms of a type at twice its rate: with block scales, or accumulating in fp16.
FASTER_FORMS = {"mxfp8": "fp8", "fp8_acc16": "fp8", "fp16_acc16": "fp16"}
DTYPE_WIDTHS |= {form: DTYPE_WIDTHS[dtype] for form, dtype in FASTER_FORMS.items()}
# The counts that add up over lines and over programs. Unique bytes do not.
SUMS = ("dot_flops", "flops", "bytes_loaded", "bytes_stored", "bytes_atomic")
_DOT_FLOPS, _FLOPS, _BYTES = 0, 1, {"load": 2, "store": 3, "atomic": 4}  # These are positions in `SUMS`.


class SourceLine(NamedTuple):
    file: str
    line: int


def line_columns(line: SourceLine | None) -> tuple[str | None, int | None, str | None]:
    """Gives the columns `file`, `line` and `source`."""
    return (line.file, line.line, linecache.getline(*line).strip() or None) if line else (None, None, None)


class Work(NamedTuple):
    """A kind of arithmetic: the unit that does it, and its operand type."""

    unit: Unit
    dtype: str
    dot: bool = False
    written: str | None = None
    """This is the operand type in the source, where the compiler chose another unit or type."""


class Charge(NamedTuple):
    """Flops of one kind, or requested bytes of one kind, on one line."""

    what: Work | AccessKind
    line: SourceLine | None


def sums(charges: Mapping[Charge, int]) -> list[int]:
    """Adds up the charges, in the order of `SUMS`."""
    totals = [0] * len(SUMS)
    for (what, _), amount in charges.items():
        _add(totals, what, amount)
    return totals


def _add(totals: list[int], what: Work | AccessKind, amount: int) -> None:
    if isinstance(what, Work):
        totals[_DOT_FLOPS] += amount * what.dot
        totals[_FLOPS] += amount
    else:
        totals[_BYTES[what]] += amount


def dot_work(dtype: str, is_ieee: bool) -> Work:
    """The operand type comes first: Triton gives fp16 and int8 dots a precision too."""
    if dtype != "fp32":
        return Work("tensor", dtype, dot=True)
    return Work("vector", "fp32", dot=True) if is_ieee else Work("tensor", "tf32", dot=True)


def scaled_dot_work(left: str, right: str) -> Work:
    """Gives the work of a `dot_scaled` with formats like `E2M1`. It has the width of the wider operand."""
    formats = {left, right}
    dtype = next((name.lower() for name in ("FP16", "BF16") if name in formats), "fp8")
    return Work("tensor", "fp4" if formats == {"E2M1"} else dtype, dot=True)


def runs_of(programs: NDArray[np.int64]) -> NDArray[np.int64]:
    """Gives a row for each run of programs with equal `SUMS`, holding its first program and the sums."""
    (lasts,) = (programs[1:] != programs[:-1]).any(axis=1).nonzero()
    runs = np.zeros((len(lasts) + 1, 1 + len(SUMS)), np.int64)
    runs[1:, 0] = lasts + 1
    runs[:, 1:] = programs.take(runs[:, 0], axis=0)
    return runs


@dataclass(frozen=True, eq=False)
class Counts:
    """What one launch did. The launches that repeat it share this object until the tables are made."""

    source: Literal["exact", "replayed", "interpreted"]
    charges: Counter[Charge]
    unique_bytes: int | None
    program_runs: NDArray[np.int64] | None
    notes: tuple[Note, ...] = ()

    @property
    def work(self) -> Counter[Work]:
        work: Counter[Work] = Counter()
        for (what, _), amount in self.charges.items():
            if isinstance(what, Work):
                work[what] += amount
        return work

    def lines(self) -> dict[SourceLine | None, list[int]]:
        """Gives the `SUMS` of each line."""
        lines: dict[SourceLine | None, list[int]] = {}
        for (what, line), amount in self.charges.items():
            _add(lines.setdefault(line, [0] * len(SUMS)), what, amount)
        return lines

    def columns(self) -> dict[str, int | str | None]:
        by_width = dict.fromkeys(WIDTHS, 0)
        for (what, _), amount in self.charges.items():
            if isinstance(what, Work):
                by_width[DTYPE_WIDTHS[what.written or what.dtype]] += amount
        return {
            **dict(zip(SUMS, sums(self.charges), strict=True)),
            **{f"flops{width}": flops for width, flops in by_width.items()},
            "bytes": self.unique_bytes,
            "count_source": self.source,
        }
