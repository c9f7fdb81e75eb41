"""Decides when each launch is counted: at the end of the cell wherever it can be, or else before it runs."""

from __future__ import annotations

import functools
import threading
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress

from tritonscope.capture.collectors.base import CUT_SHORT, Collector, Context, require_no_graph_in_the_making
from tritonscope.capture.collectors.counting.decode import OutOfBounds, Tallied
from tritonscope.capture.collectors.counting.in_graphs import KeptGraph
from tritonscope.capture.collectors.counting.kept import Keeping, Kept
from tritonscope.capture.collectors.counting.late import LateTally, run_together
from tritonscope.capture.collectors.counting.run import LaunchCounter
from tritonscope.capture.collectors.counting.scratch import SCRATCHES_KEPT, Budget, Scratch
from tritonscope.capture.collectors.counting.twins import Twins, forget_failures, twins_of
from tritonscope.capture.collectors.replay import Replay, WatchedGraph
from tritonscope.capture.hooks.captures import Node
from tritonscope.capture.hooks.repeats import native
from tritonscope.capture.launch.binary import Binary
from tritonscope.capture.launch.far_memory import require_reachable
from tritonscope.capture.launch.private_memory import Copies
from tritonscope.capture.launch.spec import LaunchGroup, LaunchSpec
from tritonscope.compat import runtime
from tritonscope.errors import GaveUp, Unsupported, reason
from tritonscope.hardware import memory
from tritonscope.model.counts import Counts
from tritonscope.model.notes import Code, Note, not_counted
from tritonscope.model.recording import Launch

Tally = Callable[[], Tallied]
"""Gives what the counting twin found of one launch, and runs the twin first if it has not run."""


class CountCollector(Collector):
    """Gives each selected launch its flops and bytes, for the length of one profile."""

    def __init__(self, context: Context) -> None:
        self._context, self._options = context, context.options
        self._budget = Budget(self._options.scratch_bytes)
        self._scratches: dict[tuple[int, int, int], Scratch] = {}
        self._twins: dict[Binary, Twins | str] = {}
        self._static: dict[LaunchGroup, LateTally] = {}
        self._keeping = Keeping(self._budget, self._scratch)
        self._kept: dict[Launch, Kept] = {}
        self._kept_graphs: dict[WatchedGraph, KeptGraph] = {}
        self._counters: dict[LaunchGroup, LaunchCounter] = {}
        self._pending: dict[Launch, Tally] = {}
        self._out_of_bounds: dict[Launch, str] = {}
        self._nodes: deque[tuple[Node, Launch]] = deque()

    def deciding(self, binary: Binary) -> Collection[int]:
        twins = self._twins_to_run(binary)
        return twins.store_free.deciding if isinstance(twins, Twins) and twins.store_free.static else ()

    def on_launch(self, spec: LaunchSpec, launch: Launch) -> None:
        twins = self._twins_to_run(spec.binary)
        if isinstance(twins, str):
            launch.notes.append(not_counted(twins))
        elif counts := spec.group.known.static_counts:
            launch.counts = counts
        elif twins.store_free.static:
            if spec.group not in self._static:
                self._static[spec.group] = self._count_later(twins, spec)
            self._pending[launch] = self._static[spec.group]
        elif kept := self._keep(twins, spec):
            self._kept[launch] = kept
            if self._launch_path and spec.binary.is_flat and not spec.group.on_repeat:
                fields = kept.group.for_native_keeper(self._context.tags, self._kept)
                spec.group.on_repeat = self._launch_path.keeper(fields)
        else:
            with self._context.ahead_of(spec, launch, not_counted):
                self._count_ahead(twins, spec, launch)

    def on_graph(self, nodes: Mapping[Node, Launch]) -> None:
        self._nodes += nodes.items()

    def before_replay(self, replay: Replay) -> None:
        """Where memory decides, a launch gets copy nodes. Failing that, a pause lets its twin run ahead."""
        if (graph := self._kept_graphs.get(replay.graph)) is None:
            graph = self._kept_graphs[replay.graph] = KeptGraph(
                replay.graph, self._twins_to_run, self._keeping
            )
        for binary, places in graph.ask_for_copies(replay, self._kept).items():
            if isinstance(self._twins_to_run(binary), Twins):
                replay.pause_before(places, len(places), _not_seen)

    def survey(self, spec: LaunchSpec, launch: Launch) -> Tally | None:
        """Gives another collector a launch's tally, even with counting off. Call it within `ahead_of`."""
        if launch in self._kept and isinstance(twins := twins_of(spec.binary), Twins):
            with suppress(Unsupported):  # Its kept bytes then serve for the counts.
                self._count_ahead(twins, spec, launch)
                del self._kept[launch]
        if why := self._out_of_bounds.get(launch):
            raise OutOfBounds(why)
        # Counts from an earlier profile come with no tally.
        has_own_tally = self._options.count and not spec.group.known.static_counts
        if has_own_tally or isinstance(twins := twins_of(spec.binary), str):
            return self._pending.get(launch)
        if twins.store_free.static:
            return self._count_later(twins, spec)
        try:
            return self._count_now(twins, spec)
        except OutOfBounds:
            raise
        except Unsupported:
            return None

    def touched(self, spec: LaunchSpec) -> Sequence[range] | None:
        """Finds the runs of addresses that a launch touches, where it can. Call it within `ahead_of`."""
        if isinstance(twins := twins_of(spec.binary), str):
            return None
        arguments = spec.binary.arguments(spec.args)
        try:
            require_reachable(spec.binary.flatten(spec.args))
            counter = LaunchCounter(twins, spec.call.grid, arguments, self._budget)
            return counter.touched(self._scratch(spec.binary.device, spec.stream), arguments)
        except Unsupported:
            return None

    def finish(self) -> None:
        """Compiles and runs the twins that have waited, which disturb nothing now, and reads every tally."""
        self._scratches.clear()
        self._context.recording.notes += self._keeping.notes()
        while self._nodes:
            node, launch = self._nodes[0]
            if not any(note.code is Code.NOT_COUNTED for note in launch.notes):
                self._add_pending(launch, functools.partial(self._tally_in_graph, node))
            self._nodes.popleft()
        for launch in list(self._kept):  # Another thread may still be inside a launch.
            self._add_pending(launch, self._kept[launch].tally)
            del self._kept[launch]
        tallies = dict.fromkeys(list(self._pending.values()))
        run_together([each for each in tallies if isinstance(each, LateTally)], self._budget)
        outcome_of = functools.cache(_outcome)
        for launch in list(self._pending):
            if isinstance(outcome := outcome_of(self._pending[launch]), Counts):
                launch.counts = outcome
            else:
                launch.notes.append(outcome)
            del self._pending[launch]
        for group, tally in list(self._static.items()):
            if isinstance(outcome := outcome_of(tally), Counts) and tally().holds_for_later_profiles():
                group.known.static_counts = outcome
        self._scratches.clear()
        self._keeping.clear()

    def abandon(self) -> None:
        for launch in (*self._pending, *self._kept, *(launch for _, launch in self._nodes)):
            if not launch.counts and not_counted(CUT_SHORT) not in launch.notes:
                launch.notes.append(not_counted(CUT_SHORT))
        waiting = (self._pending, self._kept, self._kept_graphs, self._nodes, self._static, self._keeping)
        for held in (*waiting, self._scratches, self._twins, self._counters):
            held.clear()
        forget_failures()

    def _add_pending(self, launch: Launch, find: Callable[[], Tally]) -> None:
        try:
            self._pending[launch] = find()
        except Exception as error:
            launch.notes.append(not_counted(reason(error)))

    def _twins_to_run(self, binary: Binary) -> Twins | str:
        """Gives a binary's twins, or the reason why this profile does not count it."""
        if (twins := self._twins.get(binary)) is None:
            is_wanted = self._options.count and self._options.selects(binary.name)
            twins = (
                (binary.why_no_twins() or twins_of(binary)) if is_wanted else self._options.why_not_counted
            )
            self._twins[binary] = twins
        return twins

    def _tally_in_graph(self, node: Node) -> Tally:
        if node.arguments is None:
            raise Unsupported(
                "its graph runs others of its name and size on other streams, in no fixed order"
            )
        if isinstance(twins := self._twins_to_run(node.binary), str):
            raise Unsupported(twins)
        if not twins.store_free.static:  # Every replay that ran to its end gave it another row.
            raise Unsupported(CUT_SHORT)
        return LateTally(twins, node.call.grid, node.arguments, self._budget, self._scratch)

    def _count_later(self, twins: Twins, spec: LaunchSpec) -> LateTally:
        return LateTally(twins, spec.call.grid, spec.binary.arguments(spec.args), self._budget, self._scratch)

    def _keep(self, twins: Twins, spec: LaunchSpec) -> Kept | None:
        spec.group.shares_rows = False
        with self._context.tags.hidden():
            return self._keeping.keep(twins, spec, memory.copy)

    @functools.cached_property
    def _launch_path(self) -> native.LaunchPath | None:
        return native.launch_path()

    def _count_ahead(self, twins: Twins, spec: LaunchSpec, launch: Launch) -> None:
        try:
            self._pending[launch] = self._count_now(twins, spec)
        except GaveUp as error:
            self._twins[spec.binary] = str(error)
            raise
        except OutOfBounds as error:
            self._out_of_bounds[launch] = str(error)
            raise

    def _count_now(self, twins: Twins, spec: LaunchSpec) -> Tally:
        require_no_graph_in_the_making()
        binary, values = spec.binary, spec.binary.flatten(spec.args)
        require_reachable(values)
        arguments, scratch = binary.arguments(spec.args), self._scratch(binary.device, spec.stream)
        if (counter := self._counters.get(spec.group)) is None:
            counter = self._counters[spec.group] = LaunchCounter(
                twins, spec.call.grid, arguments, self._budget
            )
        copies = Copies(values, counter.stored, scratch.device) if counter.stored else None
        tallied = counter.count(scratch, arguments, copies)
        return lambda: tallied

    def _scratch(self, device: int, stream: int) -> Scratch:
        # Two threads on one stream could put one's twin between the other's twin and tally.
        key = (threading.get_ident(), device, stream)
        if (scratch := self._scratches.get(key)) is None:
            scratch = Scratch(runtime.device_of(device), stream)
            self._scratches = dict([*self._scratches.items(), (key, scratch)][-SCRATCHES_KEPT:])
        return scratch


def _not_seen(why: str) -> Note:
    return not_counted(f"memory decides its counts, and {why}")


def _outcome(tally: Tally) -> Counts | Note:
    try:
        return tally().read()
    except Exception as error:
        return not_counted(reason(error))


def require_safe_rerun(binary: Binary, tally: Tally | None) -> None:
    """Raises `Unsupported` unless a launch, run again on copies of what it writes, ends and stays in them."""
    # A rerun's loops have no bound, so the counting twin, whose loops have one, must have ended.
    if binary.loops_on_memory and not (tally and tally().read().source == "exact"):
        raise Unsupported("it waits on memory, and a replay might wait for ever")
    try:
        tallied = tally() if tally else None
    except Unsupported:
        return  # With no sound twin to ask, the IR's word on where pointers come from must do.
    if tallied and tallied.writes_outside():
        raise Unsupported("it writes out of bounds, or through pointers that are not arguments")
    if tallied and tallied.reads_out_of_bounds():
        raise Unsupported("it reads out of bounds, so a second run could fault before the launch itself")
