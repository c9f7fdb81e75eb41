"""The rule about operators that should share a kernel."""

from __future__ import annotations

import pandas as pd

from tritonscope import units
from tritonscope.analysis.findings.evidence import Evidence
from tritonscope.analysis.findings.whole_model.reporting import Findings, costliest, report, spent
from tritonscope.analysis.findings.wording import names
from tritonscope.analysis.operators.calls import weight_us
from tritonscope.analysis.operators.labels import operator_name
from tritonscope.model.frames import group_numbers, has_code
from tritonscope.model.notes import Code
from tritonscope.model.operators import Trait

_MOST_PLACES, _MOST_NAMED = 3, 12


def unfused_elementwise(evidence: Evidence) -> Findings:
    """Gives a finding for each type of module, or else file, in which such runs cost the most."""
    runs = _runs(evidence.calls)
    if runs.empty:
        return
    kinds = runs["module"].astype(object).map(evidence.module_tree.types)
    places = runs.groupby(kinds.fillna(runs["caller_file"].astype(object)), dropna=False, sort=False).ngroup()
    saved = weight_us(runs).groupby(runs["run"]).transform("sum") * _share_of_its_runs_bytes(runs)
    for place in saved.groupby(places).sum().nlargest(_MOST_PLACES).index:
        calls = runs[places == place]
        example = calls[calls["run"] == costliest(calls)["run"]].head(_MOST_NAMED)
        kind = kinds[calls.index[0]]
        within = f" in `{units.shorten(kind, 60)}`" if isinstance(kind, str) else ""
        moved, spare = (units.size(calls[name].sum()) for name in ("bytes", "spare_bytes"))
        message = (
            f"Operators such as {names(map(operator_name, example.to_dict('records')))} follow each other"
            f"{within}, each as a kernel of its own: {spent(calls)} and move {moved}. If each feeds the "
            f"next, fusing saves {spare} of that. Use `torch.compile`, or one Triton kernel."
        )
        saved_us = saved[calls.index].where(calls["own_us"].notna()).sum(min_count=1)
        yield from report(evidence, calls, float(saved_us), message, kind if within else None)


def _runs(calls: pd.DataFrame) -> pd.DataFrame:
    """Gives the calls that are in a run, with its number, and the bytes that each would not have to move.

    The flow of data is not seen. So a call is taken to read the result of the one before it, if it is in
    the same module, and reads at least as much as that one wrote. The same call again is a loop, not a run.
    """
    is_fusable = (
        calls["category"].isin(["elementwise", "reduction", "copy"])
        & (calls["count_source"] == "modelled")
        & calls["floor_us"].notna()
        & (calls["bytes"] > calls["bytes_stored"])  # A fill is often a step inside the next operator.
        & ~has_code(calls, Code.FAR_MEMORY)
        & (calls["trait"] != Trait.MATH_ATTENTION.value)
    )
    if not is_fusable.any():
        return calls[is_fusable]
    written, read = calls["bytes_stored"].shift(), calls["bytes"] - calls["bytes_stored"]
    continues = (
        is_fusable
        & is_fusable.shift(fill_value=False)
        & _as_before(calls, "rank", "device", "stream", "module", "phase")
        & ~_as_before(calls, "operator", "operands", "caller_line")
        & (read >= written)
    )
    # A reduction that would open a run is most often a bias's gradient, which feeds nothing.
    continues &= ~((calls["category"] == "reduction") & ~continues).shift(fill_value=False)
    # Fused, what was handed from one call to the next is neither written nor read.
    runs = calls.assign(run=(~continues).cumsum(), spare_bytes=2 * written.where(continues, 0))[is_fusable]
    computing, elementwise = (
        each.groupby(runs["run"]).transform("sum")
        for each in (runs["category"] != "copy", runs["category"] == "elementwise")
    )
    return runs[(computing >= 2) & (elementwise >= 1)]


def _share_of_its_runs_bytes(runs: pd.DataFrame) -> pd.Series:
    return runs["spare_bytes"] / runs["bytes"].groupby(runs["run"]).transform("sum")


def _as_before(calls: pd.DataFrame, *columns: str) -> pd.Series:
    """Tells whether each call has the same values as the one before it. Missing values are alike."""
    return pd.Series(group_numbers(calls, columns), calls.index).diff() == 0
