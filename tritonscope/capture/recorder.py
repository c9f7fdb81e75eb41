"""Records on a GPU: listens to launches, graph replays and the autotuners, and runs the timer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from tritonscope import interrupts
from tritonscope.capture.collectors.base import Context
from tritonscope.capture.collectors.registry import start_collectors
from tritonscope.capture.hooks import dispatch
from tritonscope.capture.hooks.captures import Capture
from tritonscope.capture.hooks.graphs import watcher
from tritonscope.capture.hooks.preparation import PreparationLog
from tritonscope.capture.hooks.repeats import native
from tritonscope.capture.observer import Observer
from tritonscope.capture.replayer import Replayer
from tritonscope.capture.tags import Tags
from tritonscope.capture.timers.cupti import CallTagging
from tritonscope.capture.timers.select import Timing
from tritonscope.compat import autotune_hooks, runtime
from tritonscope.compat.patches import Patches
from tritonscope.compat.runtime import Grid
from tritonscope.hardware import memory
from tritonscope.hardware.device import is_capturing, query_device
from tritonscope.model.recording import Launch, Recording
from tritonscope.model.schema import Tables
from tritonscope.options import Options


class GpuRecorder:
    """Drives the timer and the collectors of one profile, and knows nothing of what they measure."""

    def __init__(self, options: Options) -> None:
        self.recording = Recording()
        self._hooks = hooks = Patches()
        self._has_times = self._is_idle = False
        self._timing = Timing(self.recording)
        try:
            self._tags = Tags(self._timing, self.recording.tags)
            self._collectors = start_collectors(Context(options, self.recording, self._tags, hooks))
            self._observer = Observer(self._tags, self._collectors)
            self._replayer = Replayer(self._tags, self._collectors, self._observer, self.recording)
            self._preparation = PreparationLog(self._tags)
            self._listen(hooks)
            watcher.serve_profile(hooks, self._replay, operators=options.operators)
            autotune_hooks.observe_preparation(hooks, self._preparation)
            runtime.before_other_profilers(hooks, self._timing.give_way)
        except BaseException:
            hooks.close()
            self._timing.stop_now()
            raise

    def hidden(self) -> AbstractContextManager[object]:
        return self._tags.safely_hidden()

    def stop(self) -> None:
        with interrupts.deferred():
            self._hooks.close()
        self._is_idle = self._timing.stop()
        self._note_the_rest()
        if not self._is_idle:
            self.close()
            return
        with runtime.syncs_allowed():
            # Counting goes last, since it may have to compile, and an interrupt then costs only the counts.
            for collector in reversed(self._collectors):
                collector.finish()

    def follow_up(self, tables: Tables) -> Tables:
        with runtime.syncs_allowed():
            for collector in self._collectors if self._is_idle else ():
                tables = collector.follow_up(tables)
        return tables

    def close(self) -> None:
        self._hooks.close()
        if not self._has_times:
            self._timing.stop_now()
            self._note_the_rest()
        self._replayer.close()
        for collector in self._collectors:
            collector.abandon()
        self._observer.forget()
        if self._is_idle:
            memory.give_back_all()

    def _note_the_rest(self) -> None:
        recording = self.recording
        if recording.activities is not None:
            recording.activities = self._replayer.as_the_users(recording.activities)
        recording.devices = {index: query_device(index) for index in runtime.devices_in_use() or [0]}
        recording.trials, recording.preparation = self._preparation.trials(), self._preparation.preparation()
        self._has_times = True
        self._timing.forget()

    def _listen(self, hooks: Patches) -> None:
        if (path := native.launch_path()) is None:
            dispatch.listen(hooks, self._on_launch, captured=False)
            return
        if isinstance(self._timing.timer, CallTagging):
            self._timing.timer.tag_natively(hooks, path.tagger)
        observer = self._observer
        fields = native.Listener(
            thread=self._tags.thread,
            timing=self._timing,
            hidden_tag=self._tags.hidden_tag,
            states=observer.states,
            places=observer.callers.places,
            sites=observer.by_native_key,
            observe=observer.launch,
            new_row=observer.new_row,
            seen=self.recording.launches.append,
            failed=self._failed,
            shared_rows=path.new_shared_rows(),
        )
        dispatch.listen(hooks, path.listener(fields), captured=False, native=path)

    def _on_launch(
        self,
        kernel: Any,
        grid: Grid,
        stream: int,
        metadata: Any,
        args: Sequence[Any],
        enqueue: Callable[[], None],
    ) -> None:
        if self._tags.thread.hidden:
            enqueue()
            return
        launch = None
        try:
            launch = self._observer.launch(kernel, grid, stream, metadata, args)
            self._timing.timer.run(launch.tag, launch.call.symbol, stream, enqueue)
            self.recording.launches.append(launch)
        except BaseException:
            self._failed(launch)
            raise

    def _failed(self, launch: Launch | None) -> None:
        self._tags.repair(0)
        # It may have been enqueued. If so, its record will find it here.
        self.recording.in_doubt += [launch] if launch else []

    def _replay(self, graph: Any, capture: Capture | None, enqueue: Callable[[], None]) -> None:
        if is_capturing(runtime.current_stream()):
            enqueue()
            return
        depth = len(self._tags.thread.hidden)
        try:
            self._replayer.replay(graph, capture, enqueue)
        except BaseException:
            self._tags.repair(depth)
            raise
