"""What a recorder has found out, before it becomes tables."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import pandas as pd

from tritonscope.model.counts import Counts
from tritonscope.model.declared import Declared
from tritonscope.model.device import Device
from tritonscope.model.far_memory import FarArgument
from tritonscope.model.notes import Note
from tritonscope.model.operator_calls import CapturedCalls, WatchedCalls
from tritonscope.model.tags import TagTable

WHOLE_GRAPH = "CUDA graph"
"""What a replay is called where the timer cannot see into it."""


class Function(NamedTuple):
    """The text of a kernel or a helper, and where it starts."""

    file: str
    line: int
    text: str


@dataclass(frozen=True, eq=False)
class Build:
    """What a profile keeps of a binary, so that it can be read on another machine."""

    functions: tuple[Function, ...]
    """The kernel's own comes first."""
    ttgir: str | None = None
    assembly: str | None = None


@dataclass(frozen=True)
class Call:
    """A kernel, as it was built and called."""

    kernel: str
    symbol: str
    """The name that the device knows it by."""
    grid: tuple[int, int, int]
    config: str | None = None
    signature: str | None = None
    device: int | None = None
    num_warps: int | None = None
    num_stages: int | None = None
    num_ctas: int = 1
    registers: int | None = None
    spills: int | None = None
    shared_bytes: int | None = None
    build: Build | None = None
    is_grid_known: bool = True
    """If not, only the product of `grid` is right."""
    far: tuple[FarArgument, ...] | None = None

    @property
    def ctas(self) -> int:
        return math.prod(self.grid) * self.num_ctas


@dataclass(frozen=True)
class Trace:
    scopes: pd.DataFrame
    warps: pd.DataFrame
    notes: tuple[str, ...]
    traced_tag: int
    untraced_tag: int
    """The tags of two runs on the same copies, whose times give the slowdown."""
    distortions: tuple[str, ...] = ()


@dataclass(eq=False, slots=True)
class Launch:
    """One launch, or many that differ in nothing but their time."""

    call: Call
    declared: Declared
    tag: int = 0
    counts: Counts | None = None
    trace: Trace | None = None
    perturbed: bool = False
    notes: list[Note] = field(default_factory=list)
    caller: tuple[str, int] | None = None
    held_us: float = 0
    """How long it waited, its first time, for us to read its binary and its arguments."""
    in_graph: bool = False


@dataclass(frozen=True, eq=False)
class Graph:
    """The Triton launches of a CUDA graph, in order of capture."""

    launches: tuple[Launch, ...]
    calls: CapturedCalls | None = None
    nodes: tuple[int, ...] | None = None
    """The number by which the timer's records know each launch. Without these, their order must tell."""


class GraphReplay(NamedTuple):
    tag: int
    graph: Graph | None
    """None if its capture was not watched."""


class Trial(NamedTuple):
    """A config that an autotuner tried."""

    kernel: str
    key: str
    config: str
    median_us: float | None
    registers: int | None
    spills: int | None
    chosen: bool
    error: str | None


class Preparation(NamedTuple):
    kernel: str
    activity: Literal["compile", "autotune"]
    duration_us: float


@dataclass
class Recording:
    """All that one recorder has found out. It lives until it has been made into tables."""

    launches: list[Launch] = field(default_factory=list)
    """In order of enqueueing. One object may stand here many times."""
    activities: pd.DataFrame | None = None
    """The timer's records, or None with no timer."""
    timer: str | None = None
    has_every_record: bool = False
    """Whether all work that ran has a record, so that a launch with none never ran."""
    replays: list[GraphReplay] = field(default_factory=list)
    replays_held_us: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))
    """How long a replay waited for our first look at its graph, or for the guard, by the replay's tag."""
    devices: dict[int, Device] = field(default_factory=dict)
    trials: list[Trial] = field(default_factory=list)
    preparation: list[Preparation] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    in_doubt: list[Launch] = field(default_factory=list)
    """The launches whose enqueueing raised. Each is a row only if the timer has a record of it."""
    tags: TagTable = field(default_factory=TagTable)
    operators: WatchedCalls = field(default_factory=WatchedCalls)
    peak_memory_bytes: int | None = None
