"""Makes do with fewer records: to stay within Proton's limit, or to disturb the kernel less."""

from __future__ import annotations

from tritonscope.ir.tracing.authors import AUTHOR
from tritonscope.ir.tracing.marker import PHASE
from tritonscope.ir.tracing.records import ANCHOR, Mark

MAX_SCOPES = 256  # A record has eight bits for its scope.
MIXED = "mixed"
_LAST_TO_GO = {PHASE: 1, AUTHOR: 2, ANCHOR: 3}


def fit(marks: list[Mark], stretches: list[list[Mark]]) -> list[str]:
    """Gives up as few scopes as it can, and returns a note on which."""
    if (excess := len(marks) - MAX_SCOPES) <= 0:
        return []
    merged = 0
    # Code outside loops runs least often, and one long merge costs fewer runs their names than many short.
    for stretch in sorted(filter(None, stretches), key=lambda runs: (runs[0].loops, -len(runs))):
        if (count := min(len(stretch), excess + 1)) > 1:
            _merge_last(stretch, count)
            merged, excess = merged + count, excess - count + 1

    left = [mark for mark in reversed(marks) if mark.is_recorded]
    for mark in sorted(left, key=lambda each: (_LAST_TO_GO.get(each.kind, 0), -each.loops))[:excess]:
        mark.is_recorded = False
    losses = [f"{merged} runs are merged into scopes of kind {MIXED}"] if merged else []
    losses += [f"{excess} scopes are left out"] if excess else []
    return [f"it needs {len(marks)} scopes and the limit is {MAX_SCOPES}, so {' and '.join(losses)}"]


def share_boundaries(stretches: list[list[Mark]]) -> None:
    """Every second run goes unrecorded, since its neighbours' records bound it.

    The last run of a loop is bounded by the next pass, or by the loop's end. That fails if runs are left out.
    """
    has_every_run = all(run.is_recorded for stretch in stretches for run in stretch)
    for stretch in filter(None, stretches):
        is_bounded = [
            *(after.is_recorded for after in stretch[2::2]),
            has_every_run and stretch[-1].ends_a_pass,
        ]
        for before, run, has_an_end in zip(stretch[::2], stretch[1::2], is_bounded, strict=False):
            if before.is_recorded and run.is_recorded and has_an_end:
                before.then, run.is_recorded = run, False


def _merge_last(stretch: list[Mark], count: int) -> None:
    first, *rest = stretch[-count:]
    first.name, first.kind, first.end = first.name.replace(first.kind, MIXED), MIXED, rest[-1].end
    for mark in rest:
        mark.is_recorded = False
        if first.source and mark.source and first.source.file == mark.source.file:
            first.lines |= mark.lines
    del stretch[-len(rest) :]
