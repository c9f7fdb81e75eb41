"""Watches torch's operators where there is no GPU. Calls on CPU tensors then stand in for kernels."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np

from tritonscope.capture.hooks.operators.native import listener_or_note
from tritonscope.capture.hooks.operators.reading import Ids, Log
from tritonscope.compat import dynamo, operators, provenance
from tritonscope.compat.patches import Patches
from tritonscope.errors import reason
from tritonscope.model.operator_calls import NO_CALL, tensors_in
from tritonscope.model.recording import Launch, Recording

_MOVE_NO_DATA = (
    "empty",
    "new_empty",
    "resize_",
    "set_",
    "detach",
    "lift_fresh",
    "_local_scalar_dense",
    "is_",
)
_FUSED_UNSEEN = (
    "What torch.compile has fused for the CPU is not seen, so its flops and bytes are left out. "
    "With no GPU, profile the model uncompiled."
)


class HostOperators:
    """Lives for one profile in the interpreter. It fills in `recording.operators`, and adds no launch."""

    def __init__(self, recording: Recording, *, watch: bool) -> None:
        self._recording, self._launches = recording, dict[Launch, int]()
        self._listener = listener_or_note(recording.notes) if watch else None

    def start(
        self, hooks: Patches, thread: object, hidden: Callable[[], AbstractContextManager[object]]
    ) -> None:
        """The attribute `hidden` of `thread` is true inside `hidden()`."""
        if listener := self._listener:
            hooks.callback(listener.pause)
            hooks.callback(listener.native.set_hiding, None)
            listener.native.set_hiding(thread)
            dynamo.around_compiles(hooks, hidden)
            provenance.take_notes(hooks)
            listener.start_afresh()

    def on_launch(self, launch: Launch) -> None:
        if self._listener:
            self._launches[launch] = self._listener.native.run_untagged(tuple)

    def finish(self) -> None:
        if self._listener is None:
            return
        recording = self._recording
        try:
            log = Log(self._listener.native)
            own_calls = [self._launches.get(each, NO_CALL) for each in recording.launches]
            launched = log.owners(np.array(own_calls, np.int32))
            calls, ids = log.watched(np.concatenate([launched, np.setdiff1d(_working(log), launched)]))
        except Exception as error:
            recording.notes.append(f"The operators and modules are lost: {reason(error)}.")
            return
        calls.launched, calls.on_host = np.split(ids.astype(np.int32), [len(launched)])
        calls.modules = log.modules.calls()
        recording.operators = calls
        recording.notes += log.notes() + [_FUSED_UNSEEN] * log.saw_cpu_kernels()

    def close(self) -> None:
        if self._listener:
            self._listener.close()


def _working(log: Log) -> Ids:
    """Gives the outermost calls that would launch kernels on a GPU."""
    descriptions = [log.description(index) for index in range(log.described_by.max(initial=-1) + 1)]
    # Autocast and tensor subclasses call an operator again, with the operands that it really gets.
    passed_on = {
        parent
        for each in descriptions
        if (parent := each.context.parent) != NO_CALL and descriptions[parent].name == each.name
    }
    works, is_inside = np.zeros((2, len(descriptions) + 1), bool)
    for index, each in enumerate(descriptions):  # A parent comes before its children.
        is_inside[index] = works[each.context.parent] or is_inside[each.context.parent]
        works[index] = not is_inside[index] and index not in passed_on and _works(log, index)
    return np.flatnonzero(works[log.described_by])


def _works(log: Log, index: int) -> bool:
    call = log.description(index)
    return (
        log.is_operator(index)
        and not call.name.removeprefix("aten::").startswith(_MOVE_NO_DATA)
        and not operators.only_views(call.name)
        and not operators.is_composite(call.name, call.overload)
        # One that gave none of its results has raised, which is how checkpointing ends a recomputation.
        and bool(call.values[1] or not operators.has_results(call.name, call.overload))
        and all(each.device == "cpu" for each in tensors_in(call.values))
    )
