"""Ties CUPTI's records to the tags of the thread that enqueued their work.

CUPTI's callback is the cheaper way. It has one subscriber at a time, though, and `torch.profiler` stays that
subscriber once it has run. Then CUPTI's own records of each call serve.
"""

from __future__ import annotations

import ctypes
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from tritonscope.capture.cupti import sink

CALL_KIND, TAG_KIND = 4, 5  # A thread has a stack of tags for each: for operators' calls, and for launches.
# Driver calls, runtime calls, external correlation. Tracing single calls is cheaper, but records no tags.
RECORD_KINDS = (4, 5, 39)
DRIVER_CALLS = 1  # the callback's domain, through which the runtime's calls pass too
# Queries that come with every launch. They enqueue nothing, and tagging them would only cost time.
DRIVER_QUERIES = {
    "cuCtxGetCurrent": 304,
    "cuPointerGetAttribute": 310,
    "cuDevicePrimaryCtxGetState": 392,
    "cuPointerGetAttributes": 450,
    "cuStreamIsCapturing": 499,
    "cuKernelGetAttribute": 686,
    "cuCtxGetDevice_v2": 795,  # since CUDA 13
}
RUNTIME_QUERIES = {"cudaGetLastError_v3020": 10, "cudaGetDevice_v3020": 17}

# Our subscription to each copy of CUPTI. One that an interrupt left behind would keep other profilers out.
_subscribers: defaultdict[int, ctypes.c_void_p] = defaultdict(ctypes.c_void_p)


class Tagging:
    """Tags work from `start` until `stop`, which may be repeated and may follow a start that failed."""

    def __init__(self, cupti: ctypes.CDLL) -> None:
        self._cupti, self._subscriber = cupti, _subscribers[cupti._handle]

    def start(self, call: Callable[..., None]) -> tuple[Any, Any]:
        """Gives the C functions that push and pop a tag. `call` calls CUPTI, and raises if that fails."""
        cupti, ours = self._cupti, sink.library()
        self.stop()
        # A push and a pop are too short to be worth releasing the GIL for.
        if cupti.cuptiSubscribe(ctypes.byref(self._subscriber), ours.sink_api_called, None):
            self._by_records(call)
            quick = ctypes.PyDLL(cupti._name)
            return quick.cuptiActivityPushExternalCorrelationId, quick.cuptiActivityPopExternalCorrelationId
        self._by_callback(call)
        quick = ctypes.PyDLL(ours._name)
        return quick.sink_push, quick.sink_pop

    def stop(self) -> None:
        if self._subscriber:
            self._cupti.cuptiUnsubscribe(self._subscriber)
            self._subscriber.value = None
        for kind in RECORD_KINDS:
            self._cupti.cuptiActivityDisable(kind)

    def _by_callback(self, call: Callable[..., None]) -> None:
        call("cuptiEnableDomain", 1, self._subscriber, DRIVER_CALLS)
        for query in DRIVER_QUERIES.values():
            self._cupti.cuptiEnableCallback(0, self._subscriber, DRIVER_CALLS, query)

    def _by_records(self, call: Callable[..., None]) -> None:
        self._subscriber.value = None
        for kind in RECORD_KINDS:
            call("cuptiActivityEnable", kind)
        for query in DRIVER_QUERIES.values():
            self._cupti.cuptiActivityEnableDriverApi(query, 0)
        for query in RUNTIME_QUERIES.values():
            self._cupti.cuptiActivityEnableRuntimeApi(query, 0)
