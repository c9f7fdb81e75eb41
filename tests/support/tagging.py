"""Gives the stand-in GPU what the watcher of operators needs: CUPTI's tags, and the nodes of a capture."""

import ctypes

import torch

from tritonscope.capture.cupti.tagging import CALL_KIND
from tritonscope.capture.hooks.operators import capturing
from tritonscope.capture.timers import cupti, select
from tritonscope.compat.native import address_of

_INT, _POINTER = ctypes.c_int, ctypes.c_void_p
_STATUS, _COUNT = ctypes.POINTER(_INT), ctypes.POINTER(ctypes.c_size_t)
_CAPTURING_STREAM = 1


class Tagging:
    """`run` is an operator that launches a library's kernel, whose name is its second argument."""

    def __init__(self, device, monkeypatch):
        self.device, self.call_tags = device, []
        self._library = torch.library.Library("standin", "FRAGMENT")
        self._library.define("run(Tensor x, str kernel) -> ()")
        self._library.impl("run", lambda x, kernel: device.enqueue(kernel), "CPU")
        self.run = torch.ops.standin.run
        self._functions = [
            ctypes.CFUNCTYPE(_INT, _INT, ctypes.c_uint64)(self._push),
            ctypes.CFUNCTYPE(_INT, _INT, _POINTER)(self._pop),
            ctypes.CFUNCTYPE(_INT, _POINTER, _STATUS, *[_POINTER] * 4)(self._capture_info),
            ctypes.CFUNCTYPE(_INT, _POINTER, _POINTER, _COUNT)(self._graph_nodes),
        ]
        push, pop, *driver = map(address_of, self._functions)
        self._enqueue = device.enqueue

        class Timer(select.CuptiTimer, cupti.CallTagging):
            tag_functions = push, pop

            def stop(self):
                self.stop_tagging_calls()
                table, notes = super().stop()
                more = {
                    name: [each[name] for each in device.records[self.first :]]
                    for name in ("call_tag", "node")
                }
                return table.assign(**more), notes

        monkeypatch.setattr(device, "enqueue", self._enqueue_tagged)
        monkeypatch.setattr(select, "CuptiTimer", Timer)
        monkeypatch.setattr(capturing, "driver_functions", lambda: driver)
        monkeypatch.setattr(torch.cuda, "get_allocator_backend", lambda: "none")

    def close(self):
        self._library._destroy()

    def _enqueue_tagged(self, *args, **kwargs):
        earlier = len(self.device.records)
        self._enqueue(*args, **kwargs)
        for record in self.device.records[earlier:]:
            record["call_tag"] = [0, *self.call_tags][-1]

    def _stack(self, kind):
        return self.call_tags if kind == CALL_KIND else self.device.thread.tags

    def _push(self, kind, tag):
        self._stack(kind).append(tag)
        return 0

    def _pop(self, kind, _):
        del self._stack(kind)[-1:]
        return 0

    def _capture_info(self, stream, status, *_):
        status[0] = _CAPTURING_STREAM in self.device.capturing
        return 0

    def _graph_nodes(self, graph, nodes, count):
        count[0] = len(self.device.graph_driver.graphs[self.device.capturing[_CAPTURING_STREAM]].nodes)
        return 0
