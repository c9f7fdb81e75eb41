"""Gives the summary's section on a whole model: where a step's time went, and where there is most to gain."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from tritonscope import units
from tritonscope.analysis.operators.calls import weight_us
from tritonscope.analysis.operators.paths import short_name
from tritonscope.analysis.operators.totals import share_of_peak, time_by, totals
from tritonscope.analysis.profile_data import ProfileData
from tritonscope.model.frames import has_code, records
from tritonscope.model.notes import Code
from tritonscope.views import colours
from tritonscope.views.summary.section import Section
from tritonscope.views.table import Cell, Table

_MOST_ROWS, _MOST_MODULES, _LABEL_WIDTH = 6, 5, 80
_NOTABLE_SHARE, _NEGLIGIBLE_SHARE = 0.1, 0.01


def section(profile: ProfileData) -> Section | None:
    if not _is_about_operators(profile):
        return None
    calls = profile.calls
    is_timed = bool(calls["own_us"].notna().any())
    bars = {
        f"{'By' if is_timed else 'Floor by'} {column}": parts
        for column in ("category", "phase")
        if len(parts := time_by(calls, column)) > 1
    }
    shown = _most_to_gain(profile.operators) if is_timed else profile.operators
    lead = " ".join(_achieved(profile) if is_timed else _expected(profile))
    return Section(
        leads=[lead] if lead else [],
        bars=bars,
        title=f"Operators, by {'recoverable time' if is_timed else 'their floors'}",
        table=_table(shown.head(_MOST_ROWS), is_timed),
        remarks=[*_modules(profile), *_uncounted(profile.operators), _legend(profile, is_timed)],
        covers_libraries=True,
    )


def _is_about_operators(profile: ProfileData) -> bool:
    """Tells a model from a cell that only makes the inputs of its Triton kernels with torch."""
    launches, on_host = profile.launches, profile.tables.host_calls
    if len(on_host):
        return bool(launches.empty or on_host["module"].notna().any() or on_host["dot_flops"].sum())
    time = launches["duration_us"]
    return bool(
        launches["module"].notna().any()
        or time[launches["operator"].notna()].sum() > _NOTABLE_SHARE * time.sum()
    )


def _achieved(profile: ProfileData) -> Iterator[str]:
    step, ceilings = totals(profile.calls), profile.ceilings
    rates = []
    if peak := share_of_peak(profile.tables.work, ceilings, step.device_us):
        at_most = "at most " * (step.bounded_flops > _NEGLIGIBLE_SHARE * step.flops)
        tflops, share = units.number(step.flops / step.device_us / 1e6), units.percent(peak.share)
        rates.append(f"did {at_most}{tflops} TFLOP/s ({share} of its {peak.dtype} peak)")
    if ceilings and step.bytes > 0 and step.device_us > 0:
        gbps = step.bytes / step.device_us / 1e3
        rates.append(f"moved {units.number(gbps)} GB/s ({units.percent(gbps / ceilings.bandwidth_gbps)})")
    if rates:
        yield f"While it was busy, the device {' and '.join(rates)}."
    counted = f"{units.percent(step.counted_share)} of the device's time has counts"
    floor, time = units.duration(step.floor_us), units.duration(step.floored_us)
    floored = "" if math.isnan(step.floor_us) else f", and {time} of work has a floor of {floor}"
    yield f"{counted}{floored}."
    if memory := profile.meta.get("peak_memory_bytes"):
        yield f"Peak memory was {units.size(memory)}."


def _expected(profile: ProfileData) -> Iterator[str]:
    step = totals(profile.calls)
    if math.isnan(step.flops):
        return
    yield f"In all, the calls have {units.amount(step.flops)} flops and move {units.size(step.bytes)}."
    if profile.ceilings and not math.isnan(step.floor_us):
        device = units.shorten(profile.ceilings.name, 60)
        yield f"One after another, they would take the {device} at least {units.duration(step.floor_us)}."


def _most_to_gain(operators: pd.DataFrame) -> pd.DataFrame:
    """Ranks operators by their recoverable time, or by all of their time if they have no floor."""
    loss = operators["recoverable_us"].fillna(operators["total_us"])
    return operators.loc[loss.sort_values(ascending=False, kind="stable").index]


def _table(operators: pd.DataFrame, is_timed: bool) -> Table:
    largest = operators["share"].max()
    rows: list[Mapping[str, str | Cell]] = [
        {
            "operator": _name(row),
            "calls": f"{row['calls']:,}",
            **(_times(row, largest) if is_timed else _counts(row)),
        }
        for row in records(operators)
    ]
    return Table(rows, left=["operator"]).without_empty_columns()


def _name(row: Mapping[Any, Any]) -> Cell:
    details = (row[key] for key in ("operator", "operands", "modules", "kernel", "note"))
    tip = "\n".join(units.shorten(each, 400) for each in details if isinstance(each, str))
    return Cell(units.shorten(row["label"], _LABEL_WIDTH), tip=tip)


def _times(row: Mapping[Any, Any], largest_share: float) -> dict[str, str | Cell]:
    colour = colours.CATEGORIES.get(row["category"], colours.HAZE)
    rates = {"compute": f"{units.number(row['tflops'])} TFLOP/s"}
    rate = rates.get(row["bound"], f"{units.number(row['gbps'])} GB/s")
    at_most = "≤ " * Code.UPPER_BOUND.is_in(row["note_codes"])
    return {
        "total": units.duration(row["total_us"]),
        "share": Cell(units.percent(row["share"]), bar=row["share"] / largest_share, colour=colour),
        "rate": units.MISSING if math.isnan(row["gbps"]) else at_most + rate,
        "of roof": at_most * pd.notna(row["roof_fraction"]) + units.percent(row["roof_fraction"]),
        "recoverable": units.duration(row["recoverable_us"]),
    }


def _counts(row: Mapping[Any, Any]) -> dict[str, str | Cell]:
    return {
        "flops": units.amount(row["flops"]),
        "bytes": units.size(row["bytes"]),
        "floor": units.duration(row["floor_us"]),
        "bound": row["bound"] if isinstance(row["bound"], str) else units.MISSING,
    }


def _modules(profile: ProfileData) -> Iterator[str]:
    calls = profile.calls
    weights = weight_us(calls)
    own = weights.groupby(profile.module_tree.fold(calls["module"]), observed=True).sum()
    if own.any():
        shares = own.groupby([short_name([path]) for path in own.index]).sum() / weights.sum()
        named = (
            f"{units.shorten(str(name), 40)} {units.percent(share)}"
            for name, share in shares.nlargest(_MOST_MODULES).items()
        )
        yield f"The costliest modules, over all layers and without their children: {', '.join(named)}."


def _uncounted(operators: pd.DataFrame) -> Iterator[str]:
    is_torchs = (operators["origin"] == "library") & (
        operators["operator"].astype(object) != operators["kernel"].astype(object)
    )
    lacking = operators[is_torchs & has_code(operators, Code.NOT_TRITON)]
    if lacking["share"].sum() >= _NOTABLE_SHARE / 2:
        name = units.shorten(lacking["operator"].iloc[0], 60)
        yield f"Operators such as {name} have no counts. `ts.operator_model` gives one a model."


def _legend(profile: ProfileData, is_timed: bool) -> str:
    tables = "`.operators` and `.modules`" if len(profile.tables.module_calls) else "`.operators`"
    meaning = (
        "Recoverable time is all that lies above the floor, and few kernels pass 70 to 90% of their roof."
        if is_timed
        else "Flops, bytes and floors are per call."
    )
    return f"{meaning} For more, see {tables}."
