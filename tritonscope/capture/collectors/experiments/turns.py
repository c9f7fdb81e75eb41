"""Times variants of one launch in turns, as `ts.bench` times its candidates."""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable, Hashable, Mapping
from typing import TypeVar

import pandas as pd

from tritonscope import interrupts
from tritonscope.capture.collectors.experiments.budget import TimeBudget
from tritonscope.capture.launch.snapshot import PrivateLaunch
from tritonscope.capture.timers.select import Timing
from tritonscope.compat import runtime
from tritonscope.errors import GaveUp
from tritonscope.hardware import memory, waiting
from tritonscope.hardware.flushing import flush_bytes
from tritonscope.model import statistics
from tritonscope.model.device import Device
from tritonscope.model.recording import Recording
from tritonscope.model.statistics import Estimate

Key = TypeVar("Key", bound=Hashable)
Run = Callable[[], None]
"""Enqueues one variant on the current stream."""

# Fewer than 11 rounds give no interval. Times are known only when a timer stops, so rounds come in batches.
_ROUNDS_PER_BATCH = (15, 25, 60, 100)
_ORIGINAL = 0


class Turns:
    """Compares variants with the kernel itself, for as long as one launch is on the device.

    Each round runs the kernel and every variant once, in a new random order, so that drift falls on all
    alike. Every run starts from the launch's own inputs and from a cold cache.
    """

    def __init__(self, launch: PrivateLaunch, device: Device) -> None:
        self._launch = launch
        self._flush = memory.empty(flush_bytes(device), runtime.device_of(launch.binary.device))
        self._random = random.Random(0)  # The user's own generators stay as they are.

    def ratios(self, runs: Mapping[Key, Run], budget: TimeBudget, precision: float) -> dict[Key, Estimate]:
        """Gives each variant's time over the kernel's.

        A variant leaves the rounds once its interval is within `precision` of the kernel's time, or within a
        tenth of its own effect. If the budget ends first, the interval is wider, or its ends are missing.
        """
        variants = dict(enumerate([self._launch.launch, *runs.values()]))
        numbers = dict(zip(runs, itertools.count(_ORIGINAL + 1)))
        estimates = dict.fromkeys(numbers.values(), Estimate())
        times: list[pd.DataFrame] = []
        for rounds in _ROUNDS_PER_BATCH:
            loose = [number for number, each in estimates.items() if not _is_tight(each, precision)]
            if not loose or (times and budget.is_spent):
                break
            times.append(self._batch({each: variants[each] for each in (_ORIGINAL, *loose)}, rounds, budget))
            so_far = pd.concat(times, ignore_index=True)
            estimates |= {each: statistics.paired_ratio(so_far[_ORIGINAL], so_far[each]) for each in loose}
        return {key: estimates[number] for key, number in numbers.items()}

    def is_sound(self) -> bool:
        """Tells whether the device still answers, after something has gone wrong."""
        try:
            return waiting.stream_drains()
        except RuntimeError:
            return False

    def _batch(self, variants: Mapping[int, Run], rounds: int, budget: TimeBudget) -> pd.DataFrame:
        """Gives microseconds, with a row for each round and a column for each variant."""
        order, stream, symbol = list(variants), runtime.current_stream(), self._launch.call.symbol
        turns: list[tuple[int, int]] = []
        timer = None
        try:
            with interrupts.deferred():
                timer = Timing(Recording()).timer
            # Round 0 is not counted: the device has been idle, and a binary's first launch is slow.
            for round_ in range(rounds + 1):
                self._random.shuffle(order)
                for number in order:
                    turns.append((round_, number))
                    self._launch.restore()
                    self._flush.zero_()
                    timer.run(len(turns), symbol, stream, variants[number])
                    if not waiting.stream_drains():
                        raise GaveUp(f"an experiment did not end within {waiting.LONGEST_WAIT_S} s")
                if round_ and budget.is_spent:
                    break
        finally:
            with interrupts.deferred():
                if timer:
                    activities, _ = timer.stop()
        kernels = activities[activities["threads"].fillna(1) > 0]  # A launcher may also enqueue copies.
        by_tag = ((kernels["end"] - kernels["start"]) / 1e3).groupby(kernels["tag"]).sum()
        times = by_tag.reindex(range(1, len(turns) + 1)).astype(float)
        return times.set_axis(pd.MultiIndex.from_tuples(turns)).unstack().drop(index=0)


def _is_tight(ratio: Estimate, precision: float) -> bool:
    return (ratio.high - ratio.low) / 2 <= max(precision, abs(ratio.value - 1) / 10)
