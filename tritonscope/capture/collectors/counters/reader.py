"""Reruns a piece of work under CUPTI's counters, each time from the same memory and an empty L2 cache."""

from __future__ import annotations

import ctypes
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import torch

from tritonscope.capture.collectors.counters import metrics
from tritonscope.capture.cupti.profiling.calls import Cupti, NoCounters
from tritonscope.capture.cupti.profiling.chip import opened_chip
from tritonscope.capture.cupti.profiling.interrupts import InterruptHold
from tritonscope.capture.cupti.profiling.ranges import Pass, read_counters, try_counting
from tritonscope.capture.cupti.profiling.sampling import Stall, sample_stalls
from tritonscope.capture.timers import cupti as timer
from tritonscope.compat import backends, runtime, shared_cupti
from tritonscope.errors import GaveUp, OptionError, Unsupported
from tritonscope.hardware import memory, waiting
from tritonscope.hardware.device import query_device
from tritonscope.hardware.flushing import flush_bytes

# torch reduces rows of this length with no scratch memory, which it would take from its own allocator.
_FLUSH_ROW_WORDS = 4096
_SAMPLED_S, _SAMPLES_PER_SM, _SHORTEST_PERIOD_LOG2 = 0.004, 8192, 9


class Rerun(NamedTuple):
    """Something to run again and again on the current device."""

    restore: Callable[[], object]
    """This puts back what `run` changes."""
    run: Callable[[], object]


class Reader:
    """Reads the current device's counters. It holds memory for flushing L2, and nothing of CUPTI's."""

    def __init__(self) -> None:
        require_cupti()
        index = torch.cuda.current_device()
        self._device = query_device(index)
        size = flush_bytes(self._device)
        rows, where = size // (4 * _FLUSH_ROW_WORDS), runtime.device_of(index)
        self._filler = memory.empty(4 * rows * _FLUSH_ROW_WORDS, where).view(torch.int32).view(rows, -1)
        self._maxima = memory.empty(4 * rows, where).view(torch.int32)
        self._flush()  # This loads its kernel, which must not count as a part of any work.

    def counters(self, work: Rerun, named: Sequence[str], kernels: int = 1) -> list[dict[str, float]]:
        """Gives our own metrics and the named ones, for each of the `kernels` that the work launches."""
        wanted = list(dict.fromkeys([*metrics.OURS, *named]))
        steps = Pass(*map(_waited_for, (work.restore, self._flush, work.run)))
        with connected() as cupti:
            return read_counters(cupti, wanted, steps, kernels)

    def stalls(self, work: Rerun, cubin: bytes) -> Counter[Stall]:
        """Samples the work for a few milliseconds, and counts the samples that fall in one binary."""

        def repeat(times: int) -> None:
            for _ in range(times):
                work.restore()
                self._flush()
                work.run()
            _wait()

        _wait()
        began = time.perf_counter()
        repeat(1)
        once_s = time.perf_counter() - began
        times = math.ceil(_SAMPLED_S / once_s)
        cycles = times * once_s * self._device.clock_ghz * 1e9
        period_log2 = max(round(math.log2(cycles / _SAMPLES_PER_SM)), _SHORTEST_PERIOD_LOG2)
        with connected() as cupti:
            if samples := sample_stalls(cupti, cubin, period_log2, lambda: repeat(times)):
                return samples
        raise Unsupported("PC sampling gave no samples")

    def _flush(self) -> None:
        """Evicts by reading. Writing would leave dirty lines, whose write-back would count as the work's."""
        torch.amax(self._filler, 1, out=self._maxima)


def require_cupti() -> None:
    """Raises `NoCounters` for the causes that are known without asking CUPTI or touching a device."""
    if backends.is_hip():
        raise NoCounters("they come from NVIDIA's CUPTI", "On AMD, use rocprof-compute.")
    if other := runtime.other_profiler():
        raise NoCounters(f"{other} is running", f"Stop {other}.")


@contextmanager
def connected() -> Iterator[Cupti]:
    """Gives CUPTI for the current device. Like the timer, it borrows Proton's copy if that came first."""
    require_cupti()
    own, where = _library(), (torch.cuda.current_device(), _current_context())
    if not (borrowed := _protons(own, *where)):
        cupti = Cupti(own, *where)
        shared_cupti.lend_to_proton(own._name)
        yield cupti
        return
    try:
        yield borrowed
    finally:
        borrowed.finalize()  # So does Proton, so that torch's copy can attach.


def require_access() -> None:
    """Raises `NoCounters` if the current device's counters cannot be read. It runs no kernel."""
    with connected() as cupti:
        try_counting(cupti, metrics.OURS)


def require_metrics(names: Sequence[str]) -> None:
    """Raises `OptionError` for metrics that the current device lacks."""
    try:
        with InterruptHold(), connected() as cupti, opened_chip(cupti) as chip:
            offered = chip.offered(names)
    except Unsupported:
        return  # The reading will fail in the same way, and leave the note.
    if unknown := [each for each in names if each not in offered]:
        raise OptionError(
            f"this GPU ({chip.name}) has no metric named {', '.join(map(repr, unknown))}. A name has a "
            "suffix, as in 'dram__bytes_read.sum', and `ncu --query-metrics-mode=all` lists them."
        )


def _library() -> ctypes.CDLL:
    try:
        return timer._load_cupti()
    except Unsupported as error:
        raise NoCounters(str(error), "`tritonscope doctor` says how to install it.") from error


def _protons(own: ctypes.CDLL, device: int, context: int) -> Cupti | None:
    """Gives Proton's own copy of CUPTI, if it has one and the driver still serves it."""
    library = shared_cupti.protons()
    if library and library._handle != own._handle:
        with suppress(Unsupported):
            cupti = Cupti(library, device, context)
            with opened_chip(cupti):
                return cupti
    return None


def _waited_for(step: Callable[[], object]) -> Callable[[], object]:
    def waited() -> None:
        step()
        _wait()

    return waited


def _current_context() -> int:
    torch.cuda.mem_get_info()  # This makes the device's context current in this thread.
    context = ctypes.c_void_p()
    ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context))
    return context.value or 0


def _wait() -> None:
    if not waiting.stream_drains():
        raise GaveUp(f"a rerun took over {waiting.LONGEST_WAIT_S} s")
