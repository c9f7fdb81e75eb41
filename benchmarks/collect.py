"""What it costs to end a profile of very many launches: `python benchmarks/collect.py`.

On a GPU it profiles real launches, and times the stop. With `--recorded`, which needs no GPU, the records of
a recorded matmul are repeated, and it times what follows CUPTI's flush: the join, and the tables.
"""

from __future__ import annotations

import argparse
import multiprocessing
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from tables import Targets, announce_device, table

import tritonscope as ts

SIZES = (100_000, 300_000, 1_000_000)
MOST_S, MOST_MB, MOST_GROWTH = 5, 500, 1.25

Stop = Callable[[], ts.Profile]


def launched(count: int) -> Callable[[], Stop]:
    import workloads

    launch = workloads.for_host_cost()["the same arguments"]
    with ts.profile():
        launch()

    def start() -> Stop:
        stack = ExitStack()
        profile = stack.enter_context(ts.profile())
        for _ in range(count):
            launch()
        return lambda: stack.close() or profile

    return start


def recorded(count: int) -> Callable[[], Stop]:
    from tritonscope.capture.cupti.sink import ACTIVITY
    from tritonscope.gallery import kernels
    from tritonscope.model.device import recorded_device
    from tritonscope.options import Options
    from tritonscope.session import Session

    example = ts.load(Path(__file__).parents[1] / "tests/data/released/matmul.tscope")
    device = recorded_device(example.meta["devices"][0])
    rows = example.launches.query("origin == 'triton'")

    def start() -> Stop:
        import torch

        session = Session(Options.parse(trace=None, kernel=None, count=True, ceilings=None, scratch_mb=256))
        session.start()
        kernels.add(*torch.ones(2, 64))
        recording = session._recorder.recording
        recording.launches[0].tag = 2
        recording.launches *= count
        recording.devices = {0: device}
        taken = np.zeros(count, ACTIVITY)
        durations = np.resize((rows["duration_us"] * 1e3).to_numpy(np.int64), count)
        taken["end"] = np.cumsum(durations) + 1
        taken["start"], taken["threads"] = taken["end"] - durations, 128
        records = [taken]  # The stop frees them, as it does the sink's.

        def stop() -> ts.Profile:
            names = pd.Categorical.from_codes(np.zeros(count, np.int8), [recording.launches[0].call.symbol])
            recording.activities = pd.DataFrame(records.pop()).assign(name=names, tag=2)
            session.stop()
            return session.profile

        return stop

    with ts.profile():
        pass
    return start


def measure(source: Callable[[int], Callable[[], Stop]], count: int) -> tuple[float, float]:
    """Gives the seconds of the stop, and the most memory that the profile added, in MB."""
    start, process, done = source(count), psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.005):
            sizes.append(process.memory_info().rss)

    stop = start()
    threading.Thread(target=watch, daemon=True).start()
    began = time.perf_counter()
    profile = stop()
    timed, seconds = profile.launches["duration_us"].count(), time.perf_counter() - began
    done.set()
    if timed != count:
        raise RuntimeError(f"{timed:,} of {count:,} launches have a time")
    return seconds, (max(sizes) - sizes[0]) / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recorded", action="store_true")
    source = recorded if parser.parse_args().recorded else launched
    if source is launched:
        announce_device()
    results = {}
    for count in SIZES:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results[count] = process.submit(measure, source, count).result()
    rows = ([f"{n:,}", f"{s:.2f}", f"{s / n * 1e6:.1f}", f"{mb:.0f}"] for n, (s, mb) in results.items())
    table("Launches", ["seconds", "µs each", "MB"], rows)

    targets, (seconds, megabytes) = Targets(), results[SIZES[-1]]
    targets.require(seconds < MOST_S, f"a million launches in under {MOST_S} s")
    targets.require(megabytes < MOST_MB, f"a million launches in under {MOST_MB} MB")
    targets.require(seconds / SIZES[-1] <= MOST_GROWTH * results[SIZES[0]][0] / SIZES[0], "linear growth")
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(main())
