"""The doctor names what is wrong and gives a fix, on any machine, and never raises."""

import argparse
import ctypes
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
import torch
import triton

import tritonscope as ts
from tests.support import devices
from tests.support.cupti_profiling import Library
from tritonscope.capture.cupti import sink
from tritonscope.capture.hooks.operators import native
from tritonscope.capture.hooks.repeats import native as repeats
from tritonscope.capture.interpreter.switch import switch
from tritonscope.capture.timers import cupti
from tritonscope.cli import doctor as command
from tritonscope.compat import backends
from tritonscope.diagnostics import doctor as module
from tritonscope.diagnostics import gpu_checks
from tritonscope.diagnostics.doctor import doctor
from tritonscope.errors import Unsupported
from tritonscope.hardware.clocks import Clocks

CUPTI = Path(triton.__file__).parent / "backends" / "nvidia" / "lib" / "cupti" / "libcupti.so.12"


def found():
    """Gives the checks by topic, and asserts that whatever is not ok has a fix."""
    checks = doctor().checks
    assert (checks["fix"].notna() == (checks["status"] != "ok")).all()
    return {check.topic: check for check in checks.itertuples()}


@pytest.fixture
def profiling(monkeypatch):
    return Library().install(monkeypatch)


@pytest.fixture
def on(monkeypatch, tmp_path, profiling):
    if torch.cuda.is_available():
        pytest.skip("a second CUPTI in the process would disturb the tests that use the GPU")

    def on(device, count=1):
        devices.pretend(monkeypatch, device, count)
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        monkeypatch.setattr(gpu_checks, "query_device", lambda index: device)
        monkeypatch.setattr(gpu_checks, "read_clocks", lambda index: Clocks(1000, None, ()))
        monkeypatch.setattr(cupti, "_load_cupti", lambda: ctypes.CDLL(str(CUPTI)))
        monkeypatch.setattr(backends, "hip_library", lambda: "/opt/rocm/lib/libamdhip64.so")

    return on


def failing(error):
    def fail(*_):
        raise error

    return fail


@pytest.mark.no_gpu
def test_with_no_gpu_it_says_what_still_works_and_changes_nothing():
    checks = found()
    assert checks["Triton"].detail == triton.__version__
    assert checks["torch"].detail.startswith(torch.__version__)
    assert (checks["counts"].status, checks["timer"].status) == ("ok", "limited")
    assert (doctor().ok, switch._patches) == (True, None)
    assert repr(doctor()).count(checks["timer"].fix) == 1


@pytest.mark.no_gpu
@pytest.mark.parametrize(
    ("variables", "maker", "cuda", "cause"),
    [
        ({"TRITON_INTERPRET": "1"}, None, None, "TRITON_INTERPRET is set"),
        ({"CUDA_VISIBLE_DEVICES": ""}, "NVIDIA", "13.0", "CUDA_VISIBLE_DEVICES hides every GPU"),
        ({}, None, "13.0", "there is no GPU driver"),
        ({}, "NVIDIA", None, "this torch was not built for NVIDIA's GPUs"),
        ({}, "AMD", "13.0", "this torch was not built for AMD's GPUs"),
        ({}, "NVIDIA", "13.0", "torch cannot use NVIDIA's driver"),
    ],
)
def test_it_says_why_there_is_no_gpu(monkeypatch, variables, maker, cuda, cause):
    for name in ("TRITON_INTERPRET", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(module, "_driver_maker", lambda: maker)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    assert found()["backend"].detail.endswith(cause)


@pytest.mark.no_gpu
def test_it_names_a_backend_that_is_not_supported(monkeypatch):
    monkeypatch.setattr(torch.xpu, "is_available", lambda: True)
    assert found()["backend"][2:4] == ("broken", "Intel's XPU backend, which is not supported")


def test_an_h100_has_everything(on):
    on(devices.H100, count=2)
    checks = found()
    assert [topic for topic, check in checks.items() if check.status != "ok"] in ([], ["torch and Triton"])
    assert checks["backend"].detail.startswith("cuda for sm_90, hash ")
    assert checks["device"].detail == "NVIDIA H100 80GB HBM3, capability 9.0, 132 SMs (cuda:0,1)"
    assert "/libcupti.so.12" in checks["CUPTI"].detail
    assert not checks["CUPTI"].detail.endswith("version 0")
    assert checks["timer"].detail == "cupti, which needs neither root nor counter permission"


def test_it_says_how_to_get_permission_for_counters(on, profiling):
    on(devices.H100)
    profiling.before = lambda function: 35 * (function == "cuptiRangeProfilerSetConfig")
    check = found()["counters"]
    assert (check.status, profiling.is_clean) == ("limited", True)
    assert "NVreg_RestrictProfilingToAdminUsers=0" in check.fix


def test_the_hash_is_the_one_that_inductor_goes_by(on):
    from torch.utils import _triton

    on(devices.A100)
    _triton.triton_backend.cache_clear()
    try:
        assert found()["backend"].detail.endswith(_triton.triton_hash_with_backend.__wrapped__()[:16].lower())
    finally:
        _triton.triton_backend.cache_clear()


def test_a_t4_has_neither_tma_nor_tritons_use_of_its_tensor_cores(on):
    on(devices.T4)
    assert {found()[topic].status for topic in ("device", "host TMA", "device TMA")} == {"limited"}


def test_amd_has_times_and_must_ask_for_twins(on, monkeypatch):
    on(devices.MI300X)
    monkeypatch.delenv("TRITONSCOPE_AMD_TWINS", raising=False)
    checks = found()
    assert checks["HIP"].detail == "/opt/rocm/lib/libamdhip64.so"
    assert checks["timer"].detail.startswith("torch.profiler")
    assert checks["counts"].fix == checks["traces"].fix == "Set TRITONSCOPE_AMD_TWINS=1 to try them."
    monkeypatch.setenv("TRITONSCOPE_AMD_TWINS", "1")
    assert found()["counts"].status == "ok"


@pytest.mark.parametrize(
    ("part", "fix"),
    [((cupti, "_load_cupti"), "pip install nvidia-cuda-cupti-cu12"), ((sink, "library"), "Install gcc")],
)
def test_without_cupti_it_names_the_next_timer(on, monkeypatch, part, fix):
    on(devices.H100)
    monkeypatch.setattr(*part, failing(Unsupported("it is not there")))
    timer = found()["timer"]
    assert (timer.detail.startswith("torch.profiler"), timer.fix.startswith(fix)) == (True, True)


def test_it_reports_throttling_and_a_cache_that_cannot_be_written(on, monkeypatch, tmp_path):
    on(devices.UNKNOWN)
    assert "will measure them" in found()["ceilings"].detail
    (tmp_path / "tritonscope").touch()
    monkeypatch.setattr(gpu_checks, "read_clocks", lambda index: Clocks(900, None, ("power cap",)))
    checks = found()
    assert checks["clocks"].detail == "900 MHz, held down by: power cap"
    assert "XDG_CACHE_HOME" in checks["ceilings"].fix


def test_one_failure_does_not_hide_the_rest_and_its_text_stays_text(on, monkeypatch):
    on(devices.H100)
    monkeypatch.setattr(backends, "current_target", failing(RuntimeError("<script>no Python.h")))
    checks = found()
    assert (checks["backend"].status, checks["timer"].status, doctor().ok) == ("broken", "ok", False)
    assert "&lt;script&gt;no Python.h" in doctor()._repr_html_()


@pytest.mark.parametrize(
    ("requirement", "triton_version", "fix"),
    [
        ('triton==3.6.0; platform_system == "Linux"', "3.6.0", None),
        ("triton~=3.7.0", "3.7.1+git123", None),
        ("triton-rocm==3.7.1", "3.8.0", 'pip install "triton-rocm==3.7.1"'),
        ("triton (==3.4.0)", "3.6.0", "pip install --upgrade torch"),
    ],
)
def test_it_says_whether_torch_and_triton_fit(monkeypatch, requirement, triton_version, fix):
    monkeypatch.setattr(metadata, "requires", lambda name: ["filelock", requirement])
    monkeypatch.setattr(triton, "__version__", triton_version)
    assert [check.fix for check in module._fit()] == [fix]


@pytest.mark.parametrize(("version", "status"), [("3.5.1", "broken"), ("3.10.0", "limited"), ("?", "broken")])
def test_it_knows_which_tritons_are_supported(monkeypatch, version, status):
    monkeypatch.setattr(triton, "__version__", version)
    assert found()["Triton"].status == status


@pytest.mark.parametrize(("version", "status"), [("2.16.0", "ok"), ("2.99.0", "limited")])
def test_it_knows_which_torches_are_tested(monkeypatch, version, status):
    monkeypatch.setattr(torch, "__version__", version)
    assert found()["torch"].status == status


def test_the_command_works_where_torch_and_triton_do_not_import(tmp_path):
    (tmp_path / "torch.py").write_text("raise OSError('libcudnn.so.9: cannot open shared object file')")
    (tmp_path / "triton.py").write_text("raise ModuleNotFoundError('No module named triton')")
    path = os.pathsep.join([str(tmp_path), str(Path(ts.__file__).parents[1])])
    result = subprocess.run(
        [sys.executable, "-m", "tritonscope", "doctor"],
        env=os.environ | {"PYTHONPATH": path},
        text=True,
        capture_output=True,
    )
    assert (result.returncode, result.stderr) == (0, "")
    for words in ("libcudnn.so.9", "No module named triton", "Fix: pip install torch", "saved profiles"):
        assert words in result.stdout


@pytest.mark.no_gpu
def test_the_command_cannot_measure_with_no_gpu():
    with pytest.raises(ts.TritonscopeError, match="there is no GPU to measure"):
        command.run(argparse.Namespace(measure=True))


def test_operators_need_a_compiler(monkeypatch):
    assert found()["operators"].status == "ok"
    monkeypatch.setattr(native, "extension", failing(Unsupported("no C++ compiler was found")))
    check = found()["operators"]
    assert (check.status, check.detail) == ("limited", "not watched, since no C++ compiler was found")
    assert "g++" in check.fix


def test_quick_launches_need_a_compiler(on, monkeypatch):
    on(devices.H100)
    assert found()["launches"].status == "ok"
    monkeypatch.setattr(repeats, "extension", failing(Unsupported("no C++ compiler was found")))
    check = found()["launches"]
    assert (check.status, "no C++ compiler" in check.detail, "g++" in check.fix) == ("limited", True, True)


def test_operators_are_not_promised_on_amd(on):
    on(devices.MI300X)
    assert "only CUPTI" in found()["operators"].detail
