"""Makes the stored tables."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tritonscope.model import overlap, schema
from tritonscope.model.counts import Counts, line_columns
from tritonscope.model.device import Device
from tritonscope.model.occupancy import NO_CLAIMS, Claims, claims_of, resident_programs
from tritonscope.model.recording import Build, Launch, Recording
from tritonscope.model.schema import Tables
from tritonscope.tabulate.attribution import attribution, module_calls
from tritonscope.tabulate.idle import BACK_TO_BACK_US, idle_before
from tritonscope.tabulate.join import join
from tritonscope.tabulate.overlap import with_own_times
from tritonscope.tabulate.work import work_table

Entries = NDArray[np.int32]
"""For each row of `launches`, this holds the number of its `Launch` object, or -1."""
_Shared = TypeVar("_Shared", bound=Hashable)
_MOST_HELD_SHARE = 0.1
"""A gap is missing if we may have caused more of it than this."""


def tabulate(recording: Recording, rank: int) -> Tables:
    """Makes the tables of a recording, which it leaves as it is. What depends on ceilings stays missing."""
    graphs = dict.fromkeys(each.graph for each in recording.replays if each.graph)
    seen = itertools.chain(recording.launches, *(graph.launches for graph in graphs), recording.in_doubt)
    launches = list(dict.fromkeys(seen))
    builds = [build for build in dict.fromkeys(launch.call.build for launch in launches) if build]
    descriptions, runs = join(recording, {launch: entry for entry, launch in enumerate(launches)}, builds)

    description = runs.pop("description").to_numpy()
    entries = runs.pop("entry").to_numpy(np.int32)
    if "start_us" in runs:
        # A trial is no row, but the device was not idle while it ran.
        was_busy = (
            runs.pop("after_ours").to_numpy(bool) & ~descriptions["perturbed"].to_numpy(bool)[description]
        )
        gaps = idle_before(runs.assign(rank=0))
        is_held = _held_up(launches, entries, gaps)
        if "held_us" in runs:
            is_held |= (runs.pop("held_us") > gaps * _MOST_HELD_SHARE).to_numpy(bool, na_value=False)
        runs["idle_before_us"] = gaps.mask(was_busy | is_held)
    runs = runs.assign(**attribution(runs, descriptions, description, recording.operators))
    parts = {"work": _work(launches, entries), **_breakdowns(launches, entries), **_traces(launches, entries)}

    descriptions = descriptions.assign(rank=rank, **_fill(descriptions, recording.devices, builds))
    return Tables(
        launches=_launches(descriptions, description, runs),
        **parts,
        module_calls=module_calls(recording.operators, rank),
        autotune=schema.from_rows([(*each, rank) for each in recording.trials], schema.AUTOTUNE),
        preparation=schema.from_rows([(*each, rank) for each in recording.preparation], schema.PREPARATION),
        builds=schema.from_rows(
            [(i, each.ttgir, each.assembly) for i, each in enumerate(builds) if each.ttgir], schema.BUILDS
        ),
        sources=schema.from_rows(
            [(i, *function) for i, each in enumerate(builds) for function in each.functions], schema.SOURCES
        ),
    )


def _held_up(launches: list[Launch], entries: Entries, gaps: pd.Series) -> NDArray[np.bool_]:
    """Finds the launches where too much of the gap may be our own first look at the launch."""
    firsts = np.flatnonzero(~pd.Index(entries).duplicated() & (entries >= 0))
    held_us = np.array([launches[entry].held_us for entry in entries[firsts]])
    is_held = np.zeros(len(entries), bool)
    gap_us = gaps.iloc[firsts].to_numpy(float, na_value=np.nan)
    is_held[firsts] = (gap_us > BACK_TO_BACK_US) & (held_us > gap_us * _MOST_HELD_SHARE)
    return is_held


def _launches(descriptions: pd.DataFrame, description: NDArray[Any], runs: pd.DataFrame) -> pd.DataFrame:
    """Builds the table column by column, so that the table is in memory once."""
    runs = runs.assign(launch=np.arange(len(runs)))

    def columns(names: Iterable[str]) -> dict[str, Any]:
        return {name: _spread(descriptions[name], description) for name in names if name not in runs}

    # Working out the overlaps takes memory, so it comes while the table is narrow.
    runs = with_own_times(runs.assign(**columns([*overlap.INPUTS, "note", "note_codes"])))
    # The rates are read-only views of one NaN, which take no memory.
    table = {**runs, **dict.fromkeys(schema.RATE_COLUMNS, np.broadcast_to(np.nan, len(runs)))}
    table |= columns(name for name in schema.LAUNCHES if name not in table)
    return schema.conform(pd.DataFrame(table, copy=False), schema.LAUNCHES)


def _spread(values: pd.Series, places: NDArray[Any]) -> Any:
    if values.array.isna().all():
        return schema.missing(values.dtype.name, len(places))
    return values.array.take(places)


def _fill(rows: pd.DataFrame, devices: Mapping[int, Device], builds: Sequence[Build]) -> dict[str, Any]:
    """Works out how each launch fills its device."""
    occupancy, waves = np.full(len(rows), np.nan), np.full(len(rows), np.nan)
    lanes = max((device.lanes for device in devices.values()), default=32)
    rows = rows.assign(num_warps=rows["num_warps"].fillna((rows["threads"] + lanes - 1) // lanes))
    columns = ("device", "num_warps", "registers", "shared_bytes", "ctas")
    index, warps, registers, shared, ctas = (rows[name].astype(schema.REAL).to_numpy() for name in columns)
    # The last serves the rows with no build.
    by_build = np.array([*(claims_of(each.assembly) for each in builds), NO_CLAIMS])
    claims = by_build[rows["build"].to_numpy(np.int64, na_value=-1)]
    for number, device in devices.items():
        here = index == number
        resident = resident_programs(
            device, warps[here], registers[here], shared[here], Claims(*claims[here].T)
        )
        resident[resident == 0] = np.nan
        occupancy[here] = resident * warps[here] / device.warps_per_sm
        waves[here] = ctas[here] / (resident * device.sms)
    return {"num_warps": rows["num_warps"], "occupancy": occupancy, "waves": waves}


def _work(launches: list[Launch], entries: Entries) -> pd.DataFrame:
    sources, of_row = _numbered([launch.counts or launch.declared for launch in launches], entries)
    return work_table((each.work if isinstance(each, Counts) else each.work() for each in sources), of_row)


def _numbered(of_entries: Sequence[_Shared | None], entries: Entries) -> tuple[list[_Shared], NDArray[Any]]:
    """Gives the distinct things that the entries have, and for each row the place of its own, or -1."""
    distinct = [each for each in dict.fromkeys(of_entries) if each is not None]
    places: dict[_Shared | None, int] = {each: place for place, each in enumerate(distinct)}
    # The last serves the entry -1.
    return distinct, np.array([*(places.get(each, -1) for each in of_entries), -1], np.int32)[entries]


def _traces(launches: list[Launch], entries: Entries) -> dict[str, pd.DataFrame]:
    rows = np.flatnonzero(np.isin(entries, [entry for entry, launch in enumerate(launches) if launch.trace]))
    traces = [(row, trace) for row in rows if (trace := launches[entries[row]].trace)]
    return {
        "scopes": schema.concatenate([each.scopes.assign(launch=row) for row, each in traces], schema.SCOPES),
        "warps": schema.concatenate([each.warps.assign(launch=row) for row, each in traces], schema.WARPS),
    }


def _breakdowns(launches: list[Launch], entries: Entries) -> dict[str, pd.DataFrame]:
    distinct, of_row = _numbered([launch.counts for launch in launches], entries)
    counted = pd.DataFrame({"launch": np.flatnonzero(of_row >= 0), "counts": of_row[of_row >= 0]})
    return {
        "counted": schema.conform(counted, schema.COUNTED),
        "line_counts": _line_counts(distinct),
        "program_runs": _program_runs(distinct),
    }


def _line_counts(distinct: Sequence[Counts]) -> pd.DataFrame:
    columns_of = functools.cache(line_columns)  # All shapes of a kernel have the same lines.
    rows = [
        (number, *columns_of(line), *sums)
        for number, counts in enumerate(distinct)
        for line, sums in counts.lines().items()
    ]
    return schema.from_rows(rows, schema.LINE_COUNTS)


def _program_runs(distinct: Sequence[Counts]) -> pd.DataFrame:
    none = np.empty((0, len(schema.PROGRAM_RUNS) - 1), np.int64)
    runs = [none if each.program_runs is None else each.program_runs for each in distinct]
    numbers = np.repeat(np.arange(len(runs)), [len(each) for each in runs])
    rows = np.column_stack([numbers, np.concatenate([none, *runs])])
    return pd.DataFrame(rows, columns=list(schema.PROGRAM_RUNS))
