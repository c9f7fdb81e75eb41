"""Releases of torch and Triton that differ from the one that is installed."""

import sys
import types

import pytest
import torch
import triton

import tritonscope as ts
from tests.support import cases
from tests.support.standin import column, fresh
from tritonscope.compat import runtime, torch_tracing

pytestmark = pytest.mark.no_gpu

MONITORS = {
    "torch.profiler._cupti.monitor": "CuptiMonitor",
    "torch.profiler._cuspy.core": "Cuspy",
}


@pytest.mark.parametrize(
    ("package", "version"), [(torch, "2.99.0+cu140"), (torch, "2.9.1"), (triton, "4.0.0")]
)
def test_a_release_that_we_do_not_know_gives_a_note(monkeypatch, package, version):
    monkeypatch.setattr(package, "__version__", version)
    with pytest.warns(ts.TritonscopeWarning, match=f"knows {package.__name__} "), ts.profile() as profile:
        pass
    (note,) = profile.meta["notes"]
    assert f"this is {version}" in note


def test_an_inductor_kernel_that_torch_2_10_hides_says_so(device, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch._inductor.runtime.static_cuda_launcher", types.ModuleType("old"))
    monkeypatch.delitem(sys.modules, "torch._inductor.runtime.static_triton_launcher", raising=False)
    with ts.profile() as profile:
        device.enqueue("triton_poi_fused_add_0")
    assert "torch 2.10's static launcher" in column(profile, "note")[0]


@pytest.mark.parametrize(("module", "name"), MONITORS.items())
def test_torchs_cupti_monitor_gets_the_records_from_its_start(device, monkeypatch, module, name):
    class Monitor:
        def start(self):
            Monitor._instance, self._started = self, True

    monkeypatch.setitem(sys.modules, module, types.SimpleNamespace(**{name: Monitor}))
    assert runtime.other_profiler() is None
    with pytest.warns(ts.TritonscopeWarning, match="CUPTI monitor started inside"), ts.profile():
        Monitor().start()
    assert runtime.other_profiler() == torch_tracing.MONITOR


@pytest.mark.parametrize(("module", "name"), MONITORS.items())
def test_torchs_graph_annotations_get_cuptis_callback(device, monkeypatch, module, name):
    monitor = type(name, (), {"register_callback_handler": lambda self, domain: domain})
    monkeypatch.setitem(sys.modules, module, types.SimpleNamespace(**{name: monitor}))
    with pytest.warns(ts.TritonscopeWarning, match="CUPTI monitor started inside"), ts.profile():
        assert monitor().register_callback_handler(3) == 3


def test_a_graph_that_torch_annotates_keeps_its_counts(device):
    x = torch.zeros(128)
    ts.watch_graphs()
    with device.capture(torch.cuda.CUDAGraph()) as graph:
        fresh(cases.increment)[(1,)](x, x, BLOCK=128)
    eval("graph.raw_cuda_graph_exec()", {"__name__": "torch.cuda._graph_annotations", "graph": graph})
    with ts.profile() as profile:
        graph.replay()
    assert column(profile, "bytes") == [1024]
