"""Finds which call made each node of a CUDA graph, by counting the nodes as each call starts and ends."""

from __future__ import annotations

import ctypes
from collections.abc import Callable

import numpy as np

from tritonscope.capture.hooks.operators.native import Listener
from tritonscope.capture.hooks.operators.reading import Log, modules_seen
from tritonscope.compat import runtime
from tritonscope.compat.native import address_of
from tritonscope.model.operator_calls import CapturedCalls


class CaptureListener(Listener):
    """Listens for the length of one graph's capture, inside a profile or outside one."""

    def __init__(self) -> None:
        self._functions = driver_functions()
        super().__init__()

    def start(self) -> None:
        super().start()
        self._earlier = modules_seen(self.native)
        self.native.set_capturing(*self._functions, runtime.current_stream())

    def launch(self, enqueue: Callable[[], None]) -> None:
        self.native.run_untagged(enqueue)

    def read(self) -> CapturedCalls:
        claimed, is_whole = self.native.set_capturing()
        nodes, log = np.frombuffer(claimed, np.int32), Log(self.native)
        calls, of_nodes = log.watched(log.owners(nodes))
        calls.modules = log.modules.calls(self._earlier)
        cut = f"Only the first {len(nodes):,} nodes of a large CUDA graph have their operators and modules."
        notes = (*log.notes(), *[cut] * (not is_whole))
        return CapturedCalls(calls, of_nodes.astype(np.int32), notes)

    def close(self) -> None:
        self.native.set_capturing()
        super().close()


def driver_functions() -> tuple[int, int]:
    """Both only read, and may be called while a stream captures."""
    driver = ctypes.CDLL("libcuda.so.1")
    return address_of(driver.cuStreamGetCaptureInfo_v2), address_of(driver.cuGraphGetNodes)
