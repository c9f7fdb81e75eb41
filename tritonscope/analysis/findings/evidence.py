"""What the rules may know of a profile and of each kernel. All of it is looked up only when asked for."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tritonscope.analysis import traces
from tritonscope.analysis.benchmark import is_benchmark
from tritonscope.analysis.findings.compiled import Access, CompiledCode, compiled_code
from tritonscope.analysis.findings.finding import Location
from tritonscope.analysis.kernels import kernel_rows
from tritonscope.analysis.operators.paths import ModuleTree
from tritonscope.ir.ttgir import PrintedOp
from tritonscope.model import overlap, schema
from tritonscope.model.ceilings import recorded_ceilings
from tritonscope.model.device import Device, recorded_device
from tritonscope.model.frames import objects, records, zipped
from tritonscope.model.meta import Meta
from tritonscope.model.notes import Code
from tritonscope.model.recording import Function
from tritonscope.model.schema import Tables

Row = Mapping[str, Any]
_NONE = np.empty(0, int)

# About what the shortest kernels take. No change to a kernel's code wins it back.
_START_UP_US = 2.0
_START_UP_BY_EVENTS_US = 100.0  # Events read tens of µs too long.


class Grouped:
    """Looks up a table's rows by the value of one column, as plain numbers and strings."""

    def __init__(self, table: pd.DataFrame, key: str) -> None:
        self._table, self._names = table, list(table.columns)
        self._positions = table.groupby(key).indices
        self._columns: dict[str, NDArray[Any]] = {}

    def column(self, value: float, name: str) -> NDArray[Any]:
        if name not in self._columns:
            self._columns[name] = _plain(self._table[name])
        return self._columns[name][self._positions.get(value, _NONE)]

    def rows(self, value: float) -> list[Row]:
        if value not in self._positions:
            return []
        return _records({name: self.column(value, name) for name in self._names})


class Derived(Protocol):
    """A profile with the tables that it derives once, for the rules and the views alike."""

    tables: Tables
    meta: Meta

    @property
    def kernels(self) -> pd.DataFrame: ...
    @property
    def calls(self) -> pd.DataFrame: ...
    @property
    def module_tree(self) -> ModuleTree: ...


class Evidence:
    """A whole profile, indexed for the rules. It lives for one call of `find`."""

    def __init__(self, profile: Derived) -> None:
        self._profile, tables, meta = profile, profile.tables, profile.meta
        self.tables, self.kernel_table, self.meta = tables, profile.kernels, meta
        self.ceilings = recorded_ceilings(meta)
        self.used_events = "cuda_events" in (meta["timer"] or "")
        self.is_benchmark = is_benchmark(tables, meta)
        self.work = Grouped(tables.work, "launch")
        self.line_counts = Grouped(tables.line_counts, "counts")
        self.program_runs = Grouped(tables.program_runs, "counts")
        self._binaries, self._sources = Grouped(tables.builds, "build"), Grouped(tables.sources, "build")
        self._code: dict[float, CompiledCode] = {}
        self._by_kernel: dict[str, Grouped] = {}

    def kernels(self) -> Iterator[Kernel]:
        """Yields the kernels whose code the user can change."""
        for number, row in enumerate(
            _records({name: _plain(self.kernel_table[name]) for name in schema.KERNELS})
        ):
            if row["origin"] in schema.TRITON_ORIGINS:
                yield Kernel(self, number, row)

    @cached_property
    def launches(self) -> Grouped:
        """Groups the launches by the position of their row in `kernels`."""
        launches = self.tables.launches
        counts = launches["launch"].map(self.tables.counted.set_index("launch")["counts"])
        number, own = kernel_rows(self.kernel_table, launches), overlap.own_us(launches)
        whole = (
            own.groupby(launches["candidate"], observed=True).transform("sum")
            if self.is_benchmark
            else own.sum()
        )
        return Grouped(
            launches.assign(
                number=number,
                share=own / whole,
                counts=counts,
                overlapped=_overlapped(launches),
                working_us=overlap.working_us(launches),
            ),
            "number",
        )

    @property
    def calls(self) -> pd.DataFrame:
        """Gives one row for each call of an operator."""
        return self._profile.calls

    @cached_property
    def costliest_calls(self) -> dict[str, Row]:
        """Gives each kernel's longest call of an operator, or with no times that of the highest floor."""
        calls = self.calls.loc[self.calls["has_operator"], ["kernel", "own_us", "floor_us"]]
        is_timed = calls["own_us"].notna().groupby(calls["kernel"], observed=True).transform("any")
        weights = calls["own_us"].where(is_timed, calls["floor_us"]).fillna(0)
        rows = self.calls.loc[weights.groupby(calls["kernel"], observed=True).idxmax()]
        return {call["kernel"]: call for call in records(rows)}

    @property
    def module_tree(self) -> ModuleTree:
        return self._profile.module_tree

    def by_kernel(self, name: str) -> Grouped:
        """Groups a stored table that has the keys of `kernels` by the position of its row there."""
        if name not in self._by_kernel:
            table = getattr(self.tables, name)
            self._by_kernel[name] = Grouped(
                table.assign(number=kernel_rows(self.kernel_table, table)), "number"
            )
        return self._by_kernel[name]

    @cached_property
    def traced_lines(self) -> Grouped:
        """Groups traced time by launch, without warp-specialised ones, whose roles wait by design."""
        warps, lines = self.tables.warps, traces.by_line(self.tables)
        return Grouped(lines[~lines["launch"].isin(warps.loc[warps["role"].notna(), "launch"])], "launch")

    def code(self, number: float) -> CompiledCode:
        number = -1 if math.isnan(number) else number
        if number not in self._code:
            binary = next(iter(self._binaries.rows(number)), {})
            functions = tuple(
                Function(start.file, start.line, each["text"] or "")
                for each in self._sources.rows(number)
                if (start := Location.of(each["file"], each["line"], None))
            )
            self._code[number] = compiled_code(
                binary.get("ttgir") or "", binary.get("assembly") or "", functions
            )
        return self._code[number]

    def device(self, rank: float, index: float) -> Device | None:
        return self._devices.get((rank, index)) or self._devices.get((None, index))

    @cached_property
    def _devices(self) -> dict[tuple[float | None, float], Device]:
        """Maps a rank and an index to a device. Only those of a merged profile have a rank."""
        return {(each.get("rank"), each["index"]): recorded_device(each) for each in self.meta["devices"]}


class Kernel:
    """A row of `kernels`. A missing number is NaN, which fails every comparison, and missing text is None."""

    def __init__(self, evidence: Evidence, number: int, row: Row) -> None:
        self.evidence, self._number, self.row = evidence, number, row
        self.programs: float = row["grid_x"] * row["grid_y"] * row["grid_z"]
        self.requested_bytes: float = row["bytes_loaded"] + row["bytes_stored"] + row["bytes_atomic"]
        by_events = evidence.used_events and Code.TIMED_BY_EVENTS.is_in(row["note_codes"])
        self._start_up_us = _START_UP_BY_EVENTS_US if by_events else _START_UP_US
        self.is_timed = not math.isnan(row["median_us"])

    def each_launch(self, column: str) -> NDArray[Any]:
        return self.evidence.launches.column(self._number, column)

    def rows_of(self, table: str) -> list[Row]:
        """Gives this kernel's rows of a stored table that has the kernels' keys, such as `experiments`."""
        return (
            self.evidence.by_kernel(table).rows(self._number)
            if len(getattr(self.evidence.tables, table))
            else []
        )

    def has_room(self, below: float) -> bool:
        """Says no only if it is known to reach this fraction of its roof, or to be too short to gain."""
        return not (self.row["roof_fraction"] >= below or self.row["median_us"] < 2 * self._start_up_us)

    def saving(self, fraction: float) -> float:
        """Gives this fraction of its time past the start-up, or its time above the floor if that is less."""
        working = max(self.row["total_us"] - self.row["calls"] * self._start_up_us, 0)
        return float(np.fmin(fraction * working, self.row["recoverable_us"]) if self.is_timed else math.nan)

    @property
    def share(self) -> float:
        """Gives its part of the device's time. In a benchmark, that is the time of its own candidate."""
        return float(np.nansum(self.each_launch("share")))

    @cached_property
    def device(self) -> Device | None:
        return self.evidence.device(self._typical("rank"), self._typical("device"))

    @cached_property
    def code(self) -> CompiledCode:
        return self.evidence.code(self._typical("build"))

    @cached_property
    def work(self) -> list[Row]:
        return self.evidence.work.rows(self._typical("launch"))

    @cached_property
    def lines(self) -> list[Row]:
        return self.evidence.line_counts.rows(self._typical("counts"))

    @property
    def definition(self) -> Location | None:
        """Gives the line that defines it. For a kernel that Inductor made, that is the model's, if known."""
        file, line = (
            self.each_launch(name)[self._typical_position] for name in ("caller_file", "caller_line")
        )
        in_the_model = Location.of(file, line, None) if self.row["origin"] == "inductor" else None
        return in_the_model or Location.of(self.row["kernel_file"], self.row["kernel_line"], None)

    def requested_on(self, location: Location | None) -> float:
        """Gives the bytes that a line asks for in one call."""
        here = [row for row in self.lines if location and (row["file"], row["line"]) == location[:2]]
        return sum(row["bytes_loaded"] + row["bytes_stored"] for row in here) if self.lines else math.nan

    def passes(self, access: Access) -> float:
        """Gives the times that the average program makes an access, or NaN. Masks make it too low."""
        # A pipeline's prologue repeats its loop's loads, which then do that many passes fewer.
        in_loop = [each for each in self.code.accesses if each.op.loop is access.op.loop]
        same_line = sum(each.tile_bytes for each in in_loop if each.location == access.location)
        return self.requested_on(access.location) / max(same_line * self.programs, 1)

    def passes_of(self, loop: PrintedOp | None) -> float:
        """Judges a loop's passes by its accesses, and gives one where they do not show more."""
        inside = [self.passes(each) for each in self.code.accesses if loop and each.op.loop is loop]
        return float(np.nanmax([1, *inside]))

    def _typical(self, column: str) -> float:
        return float(self.each_launch(column)[self._typical_position])

    @cached_property
    def _typical_position(self) -> int:
        """Finds the launch nearest to the median time. Calls can differ in their build and their counts."""
        distance = np.abs(self.each_launch("working_us") - self.row["median_us"])
        return int(np.fmin(distance, math.inf).argmin())


def _plain(column: pd.Series) -> NDArray[Any]:
    if isinstance(column.array, pd.Categorical):
        return objects(column.array, None)
    return column.to_numpy(float, na_value=math.nan)


def _records(columns: Mapping[str, NDArray[Any]]) -> list[Row]:
    return [*zipped({name: values.tolist() for name, values in columns.items()})]


def _overlapped(launches: pd.DataFrame) -> pd.Series:
    """Tells whether another stream's kernel ran on its device for over a tenth of a launch's time."""
    kernels = launches.loc[launches["origin"] != "copy", list(overlap.INPUTS)]
    times = overlap.overlap_columns(kernels)
    # Two launches split the time that they share, so a tenth of it costs each a twentieth.
    is_shared = 0.95 * (kernels["duration_us"] - times["early_us"]) > times["own_us"]
    return is_shared.reindex(launches.index, fill_value=False)
