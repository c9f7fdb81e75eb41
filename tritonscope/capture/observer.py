"""Finds the row of each launch, and shows the collectors those that repeat no earlier one."""

from __future__ import annotations

import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from tritonscope.capture.collectors.base import Collector
from tritonscope.capture.collectors.replay import WatchedGraph
from tritonscope.capture.hooks.callers import Place, remembering_callers
from tritonscope.capture.hooks.captures import Capture, Node
from tritonscope.capture.launch import declared
from tritonscope.capture.launch.binary import Binary, binary_of
from tritonscope.capture.launch.launch_key import keys_of
from tritonscope.capture.launch.spec import LaunchGroup, LaunchSpec, Repeat
from tritonscope.capture.tags import Tags
from tritonscope.capture.timers.cupti import CallTagging
from tritonscope.compat import inductor, runtime
from tritonscope.compat.runtime import Grid
from tritonscope.errors import reason
from tritonscope.model.declared import NOTHING_DECLARED, Declared
from tritonscope.model.notes import not_counted
from tritonscope.model.recording import Call, Graph, Launch
from tritonscope.model.tags import Owner


class BinaryState:
    """The launches of one binary so far, in groups by their keys."""

    def __init__(self, binary: Binary, collectors: Sequence[Collector]) -> None:
        self.keys = keys_of(binary, frozenset(i for each in collectors for i in each.deciding(binary)))
        self.binary, self.recipe = binary, self.keys.recipe
        self.groups: dict[Hashable, LaunchGroup] = {}

    def new_group(self, key: Hashable, grid: Grid, args: Sequence[Any]) -> LaunchGroup:
        group = self.groups[key] = LaunchGroup(self.keys.known(key, grid, args))
        return group


@dataclass(eq=False, slots=True)
class Site:
    """The launches of one group that declare the same and are called by one line."""

    binary: Binary
    group: LaunchGroup
    declared: Declared
    caller: Place | None
    shared: Launch | None = None
    """The row that they share from now on, unless each needs its own."""
    on_repeat: Repeat | None = None


class Observer:
    """Remembers the launches and graphs of one profile, so that a repeat costs only a lookup."""

    def __init__(self, tags: Tags, collectors: Sequence[Collector]) -> None:
        self._tags, self._collectors = tags, collectors
        self._new_tag = tags.table.maker(Owner.LAUNCH)
        self.callers = remembering_callers()
        self.states: dict[Any, BinaryState] = {}
        self.by_native_key: dict[bytes, Site] = {}
        self._sites: dict[tuple[LaunchGroup, Declared, Place | None], Site] = {}
        self._graphs: dict[Capture, WatchedGraph] = {}
        self._nodes: dict[Node, Launch] = {}

    def launch(
        self,
        kernel: Any,
        grid: Grid,
        stream: int,
        metadata: Any,
        args: Sequence[Any],
        native_key: bytes | None = None,
    ) -> Launch:
        """Gives the row of a launch that is about to be enqueued. A failure becomes a note on that row."""
        declaration, caller, met = NOTHING_DECLARED, self.callers.nearest(2), None
        try:
            if (state := self.states.get(kernel)) is None:
                met = time.perf_counter()
                state = self.states[kernel] = BinaryState(
                    binary_of(inductor.with_source(kernel)), self._collectors
                )
            if state.binary.declares:
                with self._tags.hidden():
                    declaration = declared.evaluate(runtime.read_metadata, kernel, metadata, grid, args)
            key = state.keys.key(grid, args)
            if (group := state.groups.get(key)) is None:
                met = met or time.perf_counter()
                group = state.new_group(key, grid, args)
        except Exception as error:
            return self._uncounted(Call(kernel.name, kernel.name, grid), declaration, caller, error)
        if (site := self._sites.get((group, declaration, caller))) is None:
            site = self._sites[group, declaration, caller] = Site(state.binary, group, declaration, caller)
        if native_key:
            self.by_native_key[native_key] = site
        return site.shared or self.new_row(site, args, stream, met)

    def new_row(self, site: Site, args: Sequence[Any], stream: int, met: float | None = None) -> Launch:
        """Shows the collectors a launch. `met` is when our first look at its binary or its shape began."""
        group = site.group
        launch = Launch(group.known.call, site.declared, self._new_tag(), caller=site.caller)
        try:
            if site.on_repeat and site.on_repeat(launch, args, stream):
                return launch
            spec = LaunchSpec(site.binary, group, args, stream)
            for collector in self._collectors:
                collector.on_launch(spec, launch)
        except Exception as error:
            return self._uncounted(launch.call, site.declared, site.caller, error)
        if group.shares_rows and not launch.perturbed:
            site.shared = launch
        site.on_repeat = None if launch.perturbed or launch.notes else group.on_repeat
        launch.held_us = (time.perf_counter() - met) * 1e6 if met else 0
        return launch

    def knows(self, capture: Capture | None) -> bool:
        return capture in self._graphs

    def graph(self, capture: Capture) -> WatchedGraph:
        """Gives the launches of a graph that is about to be replayed, with their rows."""
        if (graph := self._graphs.get(capture)) is None:
            numbers = capture.numbers if isinstance(self._tags.timing.timer, CallTagging) else None
            nodes = [each.node for each in capture.launches] if numbers else capture.told_apart()
            unseen = {
                node: Launch(node.call, NOTHING_DECLARED, self._new_tag(), caller=node.caller, in_graph=True)
                for node in nodes
                if node not in self._nodes
            }
            for collector in self._collectors:
                collector.on_graph(unseen)
            self._nodes |= unseen
            rows = Graph(tuple(self._nodes[node] for node in nodes), capture.calls, numbers)
            graph = self._graphs[capture] = WatchedGraph(capture, rows, self._group_of, self._new_tag)
        return graph

    def forget(self) -> None:
        for state in list(self.states.values()):
            state.keys.keep_only_the_latest()
        for held in (self.states, self.by_native_key, self._sites, self._graphs, self._nodes):
            held.clear()

    def _group_of(self, binary: Binary, grid: Grid, args: Sequence[Any]) -> LaunchGroup:
        if (state := self.states.get(binary.kernel)) is None:
            state = self.states[binary.kernel] = BinaryState(binary, self._collectors)
        key = state.keys.key(grid, args)
        return state.groups.get(key) or state.new_group(key, grid, args)

    def _uncounted(self, call: Call, declaration: Declared, caller: Place | None, error: Exception) -> Launch:
        return Launch(call, declaration, self._new_tag(), notes=[not_counted(reason(error))], caller=caller)
