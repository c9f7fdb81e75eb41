"""torch's own tools for watching the device, which we must not disturb or be misled by.

Its CUPTI monitor takes the activity buffers. From torch 2.14 it also turns on user-defined records, whose
layout is not the one that our sink reads. It can start with no `torch.profiler`, and before one announces
itself.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

from tritonscope.compat.imports import when_imported
from tritonscope.compat.patches import Patches

MONITOR = "torch's CUPTI monitor"

_FIRST_MONITOR = "torch.profiler._cupti_monitor"  # torch 2.13
_SUBSCRIBERS = {
    "torch.profiler._cupti.monitor": "CuptiMonitor",  # torch 2.14
    "torch.profiler._cuspy.core": "Cuspy",  # since torch 2.15
}


def monitor_is_running() -> bool:
    for module, name in _SUBSCRIBERS.items():
        monitor = getattr(getattr(sys.modules.get(module), name, None), "_instance", None)
        # A subscription that only serves a graph's annotations leaves the activity records alone.
        if getattr(monitor, "_started", False):
            return True
    return getattr(sys.modules.get(_FIRST_MONITOR), "_monitor_singleton", None) is not None


def before_the_monitor(patches: Patches, give_way: Callable[[str], None]) -> None:
    """Calls `give_way` with the monitor's name whenever that is about to start, or to subscribe to CUPTI."""

    def announced(method: Callable[..., Any]) -> Callable[..., Any]:
        def after_giving_way(*args: Any, **kwargs: Any) -> Any:
            give_way(MONITOR)
            return method(*args, **kwargs)

        return after_giving_way

    def patch(name: str, module: ModuleType) -> None:
        monitors = getattr(module, name)
        for method in ("start", "register_callback_handler"):
            if hasattr(monitors, method):
                patches.set(monitors, method, announced(getattr(monitors, method)))

    for module, name in {_FIRST_MONITOR: "CuptiMonitor", **_SUBSCRIBERS}.items():
        when_imported(patches, module, functools.partial(patch, name))


def torch_is_reading_a_graph() -> bool:
    """Tells whether torch is asking for a graph's raw handle itself, to annotate or to list its nodes."""
    frame: FrameType | None = sys._getframe()
    while frame:
        module, function = frame.f_globals.get("__name__"), frame.f_code.co_name
        if module == "torch.cuda._graph_annotations":
            return True
        if module == "torch.cuda.graphs" and function in ("get_graph_data", "_dump_graph_dot"):
            return True
        frame = frame.f_back
    return False
