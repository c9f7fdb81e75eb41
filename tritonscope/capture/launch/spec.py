"""One launch, as collectors are shown it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tritonscope.capture.launch.binary import Binary
from tritonscope.compat.relaunch import Origin, origin_of_current_launch
from tritonscope.model.counts import Counts
from tritonscope.model.recording import Call, Launch

Repeat = Callable[[Launch, Sequence[Any], int], bool]
"""Gets a launch's row, arguments and stream, and tells whether it has done all that the launch needs."""


@dataclass(eq=False, slots=True)
class Known:
    """What holds for all launches of one binary that have the same key, in this profile and in later ones."""

    call: Call
    static_counts: Counts | None = None


@dataclass(eq=False)
class LaunchGroup:
    """The launches of one binary that have the same key, for the length of a profile."""

    known: Known
    shares_rows: bool = True
    """A collector turns this off where launches with one key can still differ, in what memory holds."""
    on_repeat: Repeat | None = None
    """Where they share no row, that collector may serve their repeats with this, ahead of all collectors."""


class LaunchSpec(NamedTuple):
    """All that is needed to run a launch again. It holds the user's tensors, so no collector may keep it."""

    binary: Binary
    group: LaunchGroup
    args: Sequence[Any]
    """A value for each of the function's parameters, constexprs included."""
    stream: int
    captured_origin: Origin | None = None
    """A launch in a CUDA graph has the origin that was seen at the capture."""

    @property
    def call(self) -> Call:
        return self.group.known.call

    def origin(self) -> Origin:
        """Gives its grid function, tuner and heuristics. It must be called while the launch is being made."""
        return self.captured_origin or origin_of_current_launch()
