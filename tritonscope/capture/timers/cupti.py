"""Device time from CUPTI's activity records, through the libcupti that torch has loaded.

A thread tags the work that it enqueues, which is how a record finds its launch, and how our own work is told
from the user's.
"""

from __future__ import annotations

import ctypes
import functools
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pandas as pd
import torch

from tritonscope.capture.cupti import sink
from tritonscope.capture.cupti.tagging import CALL_KIND, TAG_KIND, Tagging
from tritonscope.capture.timers.base import Timer
from tritonscope.compat import native, runtime, shared_cupti
from tritonscope.compat.patches import Patches
from tritonscope.errors import Unsupported

_WORK_KINDS = (1, 2, 10, 22)  # memcpy, memset, concurrent kernel, peer memcpy
_FLUSH_FINISHED, _FLUSH_FORCED = 0, 1
_BUFFERS_COME_ZEROED = 5  # an attribute
_SECURING_PERIOD_S = 0.5
# Those of CUDA 12 and 13. Within a major release, NVIDIA only adds fields to the end of a record.
_KNOWN_VERSIONS = (range(18, 100), range(130_000, 140_000))


class CallTagging(Timer):
    """A timer whose activities also have the `call_tag` of an operator's call, and a graph's `node`."""

    tag_functions: tuple[int, int]
    """The addresses of the C functions that push and pop a tag."""
    _set_tagging: Callable[..., None] | None = None

    def tag_calls(self, set_tagging: Callable[..., None]) -> None:
        """Tells the callback how to tag. When this timer stops, it calls `set_tagging` with nothing."""
        self._set_tagging = set_tagging
        set_tagging(*self.tag_functions, TAG_KIND, CALL_KIND)

    def tag_natively(self, patches: Patches, tagger: Callable[[int, int], object]) -> None:
        """Has `tagger` make a quicker `push` and `pop`, from the address of each and its kind of tag."""
        for name, function in zip(("push", "pop"), self.tag_functions, strict=True):
            patches.set(self, name, tagger(function, TAG_KIND))

    def stop_tagging_calls(self) -> None:
        if self._set_tagging:
            self._set_tagging()


class _Securing:
    """Has CUPTI fetch the times of finished work, twice a second, for as long as `timer` runs.

    After a device fault it can fetch none, and neither a sync nor its own periodic flush does so earlier.
    """

    def __init__(self, timer: Timer, flush: Callable[[int], object]) -> None:
        self._ended, self._flushing = threading.Event(), threading.RLock()
        self._holds: set[object] = set()
        weakref.finalize(timer, self._ended.set)
        self._thread = threading.Thread(target=self._run, args=[flush], name="tritonscope", daemon=True)
        self._thread.start()

    def _run(self, flush: Callable[[int], object]) -> None:
        while not self._ended.wait(_SECURING_PERIOD_S):
            with self._flushing:
                if not self._holds:
                    flush(_FLUSH_FINISHED)

    @contextmanager
    def held_back(self) -> Iterator[None]:
        """No flush runs during the block. It holds no lock, since a launch may wait for another thread's."""
        hold = object()
        try:
            with self._flushing:
                self._holds.add(hold)
            yield
        finally:
            self._holds.discard(hold)

    def stop(self) -> None:
        self._ended.set()
        self._thread.join()


class CuptiTimer(CallTagging):
    name = "cupti"

    def __init__(self) -> None:
        own, protons = _load_cupti(), shared_cupti.protons()
        self._is_borrowed = False
        self._records: tuple[pd.DataFrame, list[str]] | None = None
        if protons and protons._handle != own._handle:
            with suppress(Exception):  # torch.profiler has run since, so the driver is with torch's.
                self._start(protons)
                self._is_borrowed = True
                return
        shared_cupti.lend_to_proton(own._name)
        self._start(own)

    def _start(self, library: ctypes.CDLL) -> None:
        self._cupti, self._tagging, ours = library, Tagging(library), sink.library()
        self._require_known_version()
        ours.sink_bind(self._cupti.cuptiActivityGetNextRecord, self._cupti.cuptiActivityGetNumDroppedRecords)
        ours.sink_clear()  # of what arrived after the last profile stopped
        # torch.profiler leaves its clock installed, and that one counts CPU cycles.
        self._call("cuptiActivityRegisterTimestampCallback", ours.sink_nanoseconds)
        self._call("cuptiActivityRegisterCallbacks", ours.sink_buffer_requested, ours.sink_buffer_completed)

        try:
            push, pop = self._tagging.start(self._call)
            for kind in _WORK_KINDS:
                self._call("cuptiActivityEnable", kind)
            self._say_buffers_are_zeroed(True)
            self.push, self.pop = functools.partial(push, TAG_KIND), functools.partial(pop, TAG_KIND, None)
            self.tag_functions = native.address_of(push), native.address_of(pop)
            self._securing = _Securing(self, self._cupti.cuptiActivityFlushAll)
        except BaseException:
            self._disable()
            raise

    def _disable(self) -> None:
        self._say_buffers_are_zeroed(False)
        for kind in _WORK_KINDS:
            self._cupti.cuptiActivityDisable(kind)
        self._tagging.stop()

    @contextmanager
    def around_first_launch(self, make_a_copy: Callable[[], None]) -> Iterator[None]:
        """Avoids a device fault in CUPTI 13.0, which ends the user's context.

        It strikes at an executable's first launch, if the last copy that CUPTI traced has been flushed since.
        So a fresh copy goes ahead, and no flush comes between the two.
        """
        with self._securing.held_back():
            make_a_copy()
            yield

    def stop(self) -> tuple[pd.DataFrame, list[str]]:
        """It may be called again after an interrupt, and then gives the same records."""
        self.stop_tagging_calls()
        if self._records is None:
            self._securing.stop()
            self._disable()
            # A torch.profiler that started unannounced owns the buffers now, and still needs them.
            if runtime.other_profiler() != "torch.profiler":
                self._cupti.cuptiActivityFlushAll(_FLUSH_FORCED)
            self._records = sink.activities(), sink.notes()
        sink.library().sink_clear()
        if self._is_borrowed and not torch.cuda.is_current_stream_capturing():
            self._cupti.cuptiFinalize()  # as Proton does, so that torch's can attach
        return self._records

    def _say_buffers_are_zeroed(self, are_zeroed: bool) -> None:
        """Ours are. CUPTI would else clear a whole buffer inside each thread's first launch."""
        size, value = ctypes.c_size_t(1), ctypes.c_uint8(are_zeroed)
        self._cupti.cuptiActivitySetAttribute(_BUFFERS_COME_ZEROED, ctypes.byref(size), ctypes.byref(value))

    def _require_known_version(self) -> None:
        version = ctypes.c_uint32()
        self._call("cuptiGetVersion", ctypes.byref(version))
        if not any(version.value in known for known in _KNOWN_VERSIONS):
            raise Unsupported(f"the records of CUPTI's API version {version.value} have an unknown layout")

    def _call(self, name: str, *args: Any) -> None:
        if status := getattr(self._cupti, name)(*args):
            message = ctypes.c_char_p()
            self._cupti.cuptiGetResultString(status, ctypes.byref(message))
            raise Unsupported(f"{name} failed with {(message.value or b'').decode()} ({status})")


@functools.cache
def _load_cupti() -> ctypes.CDLL:
    name = f"libcupti.so.{str(torch.version.cuda).partition('.')[0]}"
    try:
        return ctypes.CDLL(name)
    except OSError as error:
        raise Unsupported(f"{name} could not be loaded: {error}") from error
