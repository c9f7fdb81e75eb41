"""A stand-in for a GPU, so that the GPU recorder runs where there is none.

Triton and Inductor are the real ones, and compile for a real target. Below them, a launch runs its TTIR on
the host, and the timer hands out ticks. A tick is no time: it only tells one record from another.
"""

import contextlib
import ctypes
import functools
import itertools
import threading
import types

import pandas as pd
import torch
import triton

from tests.support import machine
from tests.support.counting import HostScratch
from tests.support.devices import H100, MI300X
from tests.support.offline import TARGETS
from tests.support.standin_graphs import GraphDriver, graph_class
from tritonscope.capture import recorder
from tritonscope.capture.collectors.counting import collector as counting
from tritonscope.capture.collectors.counting import twins
from tritonscope.capture.cupti import sink
from tritonscope.capture.hooks import dispatch, graphs
from tritonscope.capture.launch import binary
from tritonscope.capture.timers import select
from tritonscope.capture.timers.base import NUMBERS, Timer, activity_table
from tritonscope.compat import backends, launchers, runtime
from tritonscope.compat import graphs as torch_graphs
from tritonscope.compat.native import address_of
from tritonscope.hardware import graph_driver, memory

TICK_NS = 1000
REGISTERS = 24


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint64, ctypes.c_uint64, ctypes.c_size_t, ctypes.c_uint64)
def _copy_for_native_code(target, source, size, stream):
    return not memory.copy(range(target, target + size), source, stream)


class StandIn:
    def __init__(self, monkeypatch, target="sm_90"):
        self.target, self.is_amd = TARGETS[target], target.startswith("gfx")
        self.clock = itertools.count(TICK_NS, 2 * TICK_NS)
        self.records, self.ran = [], []
        self.capturing = {}  # the graph that each capturing stream adds to
        self.graph_driver = GraphDriver(self)
        self.thread = _Thread()
        self._patch_triton(monkeypatch)
        self._patch_torch(monkeypatch)
        self._patch_tritonscope(monkeypatch)

    def enqueue(self, name, grid=(1, 1, 1), stream=None, threads=128, run=lambda: None, graph=0, node=0):
        """What the driver does with a piece of work. Called directly, it is a library's kernel."""
        stream = self.thread.stream if stream is None else stream
        if stream in self.capturing:
            self.graph_driver.add_captured(self.capturing[stream], stream, (name, grid, stream, threads, run))
            return
        run()
        self.ran.append(name)
        start, tag = next(self.clock), self.thread.tags[-1] if self.thread.tags else 0
        self.records.append(
            {"name": name, "start": start, "end": start + TICK_NS, "tag": tag, "device": 0, "stream": stream}
            | dict(zip(("grid_x", "grid_y", "grid_z"), grid, strict=True))
            | {"graph": graph, "node": node}
            | {"bytes": 0, "threads": threads, "registers": REGISTERS, "shared": 0}
        )

    def launch(self, kernel, grid, stream, args):
        values = [each.data_ptr() if hasattr(each, "data_ptr") else each for each in args]
        threads = kernel.metadata.num_warps * self.target.warp_size
        self.enqueue(kernel.name, grid, stream, threads, lambda: machine.launch(kernel, grid, values))

    def copy(self, target, source, stream):
        move = functools.partial(ctypes.memmove, target.start, source, len(target))
        self.enqueue("Memcpy DtoD", (0, 0, 0), stream, threads=0, run=move)
        return True

    def copy_spare_bytes(self, size, device, stream):
        assert self.thread.may_allocate, "It could have broken another thread's capture."
        self.enqueue("Memcpy DtoD", (0, 0, 0), stream, threads=0)

    @contextlib.contextmanager
    def on_stream(self, stream):
        outer, self.thread.stream = self.thread.stream, stream
        try:
            yield
        finally:
            self.thread.stream = outer

    @contextlib.contextmanager
    def capture(self, graph, *other_streams):
        with self.on_stream(1):
            graph.capture_begin()
            self.capturing |= dict.fromkeys(other_streams, self.capturing[1])
            try:
                yield graph
            finally:
                graph.capture_end()

    def _patch_triton(self, monkeypatch):
        device = self
        real_launcher = list(launchers.launcher_classes())[self.is_amd]

        def build(launcher, src, metadata):
            launcher.types = list(src.signature.values())

        def call(launcher, x, y, z, stream, kernel, _, metadata, enter, leave, *args):
            if enter is not None:
                enter(metadata)
            passed = [each for each, type_ in zip(args, launcher.types, strict=True) if type_ != "constexpr"]
            device.launch(kernel, (x, y, z), stream, passed)

        def load(kernel):
            if kernel.module is None:
                kernel._run = real_launcher(kernel.src, kernel.metadata)
                if kernel.metadata.shared > 100_000:
                    raise triton.OutOfResources(kernel.metadata.shared, 100_000, "shared memory")
                kernel.module, kernel.function, kernel.n_regs, kernel.n_spills = 1, kernel, REGISTERS, 0
                kernel._module_pid = None

        def benchmark(call, quantiles):
            for _ in range(5):
                call()
            # A config with more programs is called slower, which is enough to choose by.
            return [device.records[-1]["grid_x"] * scale for scale in (1.0, 0.5, 2.0)]

        driver = types.SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda _: device.thread.stream,
            get_current_target=lambda: device.target,
            get_benchmarker=lambda: benchmark,
        )
        monkeypatch.setattr(triton.runtime.driver, "_active", driver)
        monkeypatch.setattr(real_launcher, "__init__", build)
        monkeypatch.setattr(real_launcher, "__call__", call)
        monkeypatch.setattr(triton.compiler.CompiledKernel, "_init_handles", load)

    def _patch_torch(self, monkeypatch):
        device = self

        class Event:
            def __init__(self, enable_timing=False):
                pass

            def record(self, stream=None):
                self.ns = next(device.clock)

            def elapsed_time(self, later):
                return (later.ns - self.ns) / 1e6

            query = synchronize = wait = lambda self: True

        for name, value in {
            "CUDAGraph": graph_class(device),
            "Event": Event,
            "current_device": lambda: 0,
            "device": lambda _: contextlib.nullcontext(),
            "synchronize": lambda *_: None,
            "is_current_stream_capturing": lambda: device.thread.stream in device.capturing,
        }.items():
            monkeypatch.setattr(torch.cuda, name, value)

    def _patch_tritonscope(self, monkeypatch):
        device = self

        class Ticks(Timer):
            name = "stand-in"

            def __init__(self):
                self.first = len(device.records)
                self.push = lambda tag: device.thread.tags.append(tag)
                self.pop = lambda: device.thread.tags and device.thread.tags.pop()

            def stop(self):
                table = activity_table(device.records[self.first :])
                return table.astype({name: sink.ACTIVITY[name] for name in NUMBERS if name != "tag"}), []

        class Scratch(HostScratch):
            def __init__(self, _, stream):
                super().__init__(torch.device("cpu"), stream)

            def launch(self, kernel, grid, args):
                runtime.launch(kernel, grid, args, self._stream)

        for owner, name, value in [
            (backends, "device_backend", lambda: device.target.backend),
            (select, "CuptiTimer", Ticks),
            (counting, "Scratch", Scratch),
            (memory, "copy", device.copy),
            (memory, "copy_spare_bytes", device.copy_spare_bytes),
            (memory, "address_of_copy", lambda: address_of(_copy_for_native_code)),
            (graph_driver, "driver", lambda: device.graph_driver),
            (torch_graphs, "_slot", lambda graph: graph.slot),
            (torch_graphs, "executable_of", lambda graph: graph.slot.value),
            (recorder, "query_device", lambda _: MI300X if device.is_amd else H100),
            *(
                (module, "is_capturing", lambda stream: stream in device.capturing)
                for module in (recorder, dispatch)
            ),
            (runtime, "current_stream", lambda: device.thread.stream),
            (runtime, "device_of", lambda _: torch.device("cpu")),
            (runtime, "devices_in_use", lambda: [0]),
            (runtime, "on_stream", device.on_stream),
            (runtime, "stream_object", lambda stream: stream),
        ]:
            monkeypatch.setattr(owner, name, value)

    @staticmethod
    def forget():
        """What is cached for the process belongs to one driver."""
        graphs.watcher.turn(False)
        binary.binary_of.cache_clear()
        twins.kept_twins.cache_clear()
        twins.tally_kernel.cache_clear()


class _Thread(threading.local):
    def __init__(self):
        self.stream, self.tags, self.may_allocate = 0, [], False


def fresh(kernel, **options):
    """A JIT function keeps its binaries by device number, which would outlive the stand-in."""
    return type(kernel)(kernel.fn, **options)


def column(profile, name):
    return [None if pd.isna(each) else each for each in profile.launches[name]]
