"""What was seen of one CUDA graph's capture."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tritonscope.capture.hooks.callers import Place
from tritonscope.capture.launch.binary import Argument, Binary
from tritonscope.capture.launch.layouts import layouts_of
from tritonscope.compat import runtime
from tritonscope.compat.relaunch import Origin, origin_of_current_launch
from tritonscope.compat.runtime import Grid
from tritonscope.errors import reason
from tritonscope.hardware import graph_driver
from tritonscope.hardware.graph_clone import GraphClone
from tritonscope.model.operator_calls import CapturedCalls
from tritonscope.model.recording import Call


class Node(NamedTuple):
    """A launch in a graph. Equal nodes can share a row."""

    binary: Binary
    call: Call
    arguments: tuple[Argument, ...] | None
    """None where a replay's records could not say which launch is this one."""
    caller: Place | None


class CapturedLaunch(NamedTuple):
    node: Node
    layouts: tuple[Any, ...]
    stream: int
    handle: int | None
    """The driver's name for its node, while the capture lasts."""


class Capture:
    """Lives as long as its graph, unless that may have changed. It keeps no tensor alive."""

    def __init__(self, *, is_watched: bool) -> None:
        self.is_watched = is_watched
        """A tuner's trial is not. Nor are two that are open at once, since a launch could be either's."""
        self.launches: list[CapturedLaunch] = []
        self.origins: dict[Call, Origin] = {}
        self.calls: CapturedCalls | None = None
        self.numbers: tuple[int, ...] | None = None
        """The number by which CUPTI knows the node of each launch."""
        self.clone: GraphClone | str = "the driver did not show the nodes of its CUDA graph"
        """If there is none, this is the reason."""

    def add(self, binary: Binary, grid: Grid, args: Sequence[Any], stream: int, caller: Place | None) -> None:
        """Notes the launch that this thread has just made."""
        node, handle = Node(binary, binary.call(grid, args), tuple(binary.arguments(args)), caller), None
        if binary.kernel.metadata.target.backend == "cuda":
            with suppress(Exception):  # Its replays' records are then matched by their order.
                _, (handle,) = graph_driver.driver().capture(stream)
        if node.call not in self.origins:
            self.origins[node.call] = origin_of_current_launch(weakly=True)
        self.launches.append(CapturedLaunch(node, layouts_of(args), stream, handle))

    def before_its_end(self) -> None:
        """Numbers the nodes and clones the graph, which torch destroys as soon as the capture has ended."""
        if not self.launches or not all(each.handle for each in self.launches):
            return
        try:
            graph, _ = graph_driver.driver().capture(runtime.current_stream())
            numbers = {node: number for number, node in enumerate(graph_driver.driver().nodes(graph))}
            # The launches in a conditional's body are in another graph.
            if all(each.handle in numbers for each in self.launches):
                self.numbers = tuple(numbers[each.handle or 0] for each in self.launches)
                self.clone = GraphClone(graph)
        except Exception as error:
            self.clone = reason(error)

    def close(self) -> None:
        clone, self.clone = self.clone, "its CUDA graph has changed"
        if isinstance(clone, GraphClone):
            clone.close()

    def told_apart(self) -> list[Node]:
        """With no node's number, a record has only a name, a size, and its order within one stream."""
        alike = defaultdict(list)
        for node, _, stream, _ in self.launches:
            alike[node.call.symbol, node.call.ctas].append((node, stream))
        in_doubt = {
            key: _in_common([node for node, _ in group])
            for key, group in alike.items()
            if all(len(set(column)) > 1 for column in zip(*group, strict=True))
        }
        return [in_doubt.get((node.call.symbol, node.call.ctas), node) for node, *_ in self.launches]


def _in_common(nodes: list[Node]) -> Node:
    first, calls = nodes[0], {node.call for node in nodes}
    differing = {
        name: None
        for name, value in vars(first.call).items()
        if any(vars(each)[name] != value for each in calls)
    }
    kept = {name: vars(first.call)[name] for name in ("kernel", "grid", "num_ctas")}
    kept["is_grid_known"] = "grid" not in differing
    call = dataclasses.replace(first.call, **{**differing, **kept})  # type: ignore[arg-type]
    return Node(first.binary, call, None, None)
