"""Tells whether a trace disturbed its kernel too much to be trusted."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd

# The records of a twin that is this much slower are no longer small beside the work between them. Any twin
# takes a fraction of a microsecond to start and finish, which stretches no scope.
_DISTORTING_SLOWDOWN, _DISTORTING_US = 1.25, 2.0


def distortion(causes: Sequence[str], traced_us: float, untraced_us: float) -> str | None:
    """Says why a trace may misrepresent its kernel: `causes`, and the slowdown if that is large."""
    if traced_us > max(untraced_us * _DISTORTING_SLOWDOWN, untraced_us + _DISTORTING_US) > 0:
        causes = [f"tracing made it {traced_us / untraced_us:.2f} times as slow", *causes]
    return "; ".join(causes) or None


def distortion_warnings(launches: pd.DataFrame) -> list[str]:
    """Gives one warning for each kernel that has a distorted trace."""
    if launches["trace_distortion"].isna().all():
        return []
    rows = launches[["kernel", "trace_distortion"]].dropna().drop_duplicates("kernel")
    return [
        f"The trace of {kernel} is distorted: {why}. Its duration is not affected. The level `phases` "
        "disturbs it less."
        for kernel, why in zip(rows["kernel"], rows["trace_distortion"], strict=True)
    ]
