"""Holds what the doctor examines on a machine with a GPU."""

from __future__ import annotations

import ctypes
import importlib
from collections.abc import Callable, Iterator

import torch
import triton

from tritonscope.capture.cupti import sink
from tritonscope.capture.cupti.profiling.calls import NoCounters
from tritonscope.capture.timers import cupti
from tritonscope.compat import backends, runtime, shared_cupti
from tritonscope.diagnostics.diagnosis import Check
from tritonscope.errors import TritonscopeError, reason
from tritonscope.hardware import measured
from tritonscope.hardware.ceilings import published_ceilings
from tritonscope.hardware.clocks import read_clocks
from tritonscope.hardware.device import query_device
from tritonscope.model.atomic import writable_path
from tritonscope.model.device import Device

_CHECK_THE_DRIVER = "Check the GPU with nvidia-smi or amd-smi, and restart Python."
_INSTALL_A_COMPILER = "Install gcc and Python's headers (apt install gcc python3-dev), or set CC."


def gpu_checks() -> list[tuple[str, Callable[[], Iterator[Check]], str]]:
    """Lists each examiner, with the topic and the fix for when it raises."""
    return [
        ("backend", _backend, f"{_INSTALL_A_COMPILER} TRITON_CACHE_DIR must be a folder that you can write."),
        ("device", _devices, _CHECK_THE_DRIVER),
        ("TMA", _tma, _CHECK_THE_DRIVER),
        ("timer", _hip_timer if backends.is_hip() else _cuda_timer, "Reinstall torch."),
        ("counts", _twins, "Reinstall Triton."),
        ("counters", _counters, _CHECK_THE_DRIVER),
        ("clocks", _clocks, _CHECK_THE_DRIVER),
        ("ceilings", _ceilings, _CHECK_THE_DRIVER),
    ]


def _current() -> Device:
    return query_device(torch.cuda.current_device())


def _backend() -> Iterator[Check]:
    """Asks for the target, which makes Triton build its driver's module as it does before any launch."""
    target = backends.current_target()
    arch = target.arch if target.backend == "hip" else f"sm_{target.arch}"
    yield Check("backend", "ok", f"{target.backend} for {arch}, hash {backends.backend_hash(target)[:16]}")


def _devices() -> Iterator[Check]:
    indices: dict[Device, list[str]] = {}
    for index in range(torch.cuda.device_count()):
        indices.setdefault(query_device(index), []).append(str(index))
    for device, which in indices.items():
        units = "compute units" if device.is_amd else "SMs"
        detail = (
            f"{device.name}, capability {device.capability}, {device.sms} {units} (cuda:{','.join(which)})"
        )
        if device.is_amd and not device.is_cdna:
            fix = "Use an MI200, MI300 or MI350 for occupancy and waves."
            yield Check("device", "limited", f"{detail}: its occupancy limits are not known", fix)
        elif not device.is_amd and float(device.capability) < 8:
            fix = "Use a GPU of capability 8.0 or later."
            yield Check("device", "limited", f"{detail}: Triton does not use its tensor cores", fix)
        else:
            yield Check("device", "ok", detail)


def _tma() -> Iterator[Check]:
    device = _current()
    uses = {"host TMA": "TensorDescriptor", "device TMA": "tl.make_tensor_descriptor"}
    for topic, name in uses.items():
        if not device.is_amd and float(device.capability) >= 9:
            yield Check(topic, "ok", f"{name} uses it")
        else:
            fix = "Use an NVIDIA GPU of capability 9.0 or later. Profiles do not need TMA."
            yield Check(topic, "limited", f"none: {name} works without it", fix)


def _cuda_timer() -> Iterator[Check]:
    library = _cupti()
    yield library
    fallback = "torch.profiler" if torch.profiler.kineto_available() else "cuda_events"
    yield _timer(fallback if library.fix else "cupti", library.fix)


def _cupti() -> Check:
    major, version = str(torch.version.cuda).partition(".")[0], ctypes.c_uint32()
    try:
        cupti._load_cupti().cuptiGetVersion(ctypes.byref(version))
    except Exception as error:
        package = "nvidia-cuda-cupti-cu12" if major == "12" else f'"nvidia-cuda-cupti=={major}.*"'
        return Check("CUPTI", "limited", reason(error), f"pip install {package}")
    found = f"{shared_cupti.mapped(f'libcupti.so.{major}')}, API version {version.value}"
    try:
        sink.library()
    except Exception as error:
        return Check("CUPTI", "limited", f"{found}, but {reason(error)}", _INSTALL_A_COMPILER)
    return Check("CUPTI", "ok", found)


def _hip_timer() -> Iterator[Check]:
    yield Check("HIP", "ok", backends.hip_library())
    if torch.profiler.kineto_available():
        yield _timer("torch.profiler", None)
    else:
        yield _timer("cuda_events", "Install a torch that has its profiler.")


def _timer(name: str, fix: str | None) -> Check:
    if other := runtime.other_profiler():
        return Check("timer", "limited", f"cuda_events, while {other} is running", f"Stop {other}.")
    details = {
        "cupti": "cupti, which needs neither root nor counter permission",
        "torch.profiler": "torch.profiler, which takes seconds to start",
        "cuda_events": "cuda_events, which overstate short kernels and see only Triton's",
    }
    return Check("timer", "limited" if fix else "ok", details[name], fix)


def _twins() -> Iterator[Check]:
    if backends.is_hip() and not backends.amd_twins_allowed():
        cause, fix = "twins have not run on AMD hardware", f"Set {backends.AMD_TWINS}=1 to try them."
    elif triton.knobs.compilation.store_binary_only:
        cause, fix = "Triton keeps no IR", "Unset TRITON_STORE_BINARY_ONLY."
    elif triton.knobs.compilation.override:
        cause, fix = "Triton's IR may be overridden", "Unset TRITON_KERNEL_OVERRIDE."
    else:
        importlib.import_module("tritonscope.capture.recorder")  # It needs Proton's passes.
        yield Check("counts", "ok", "exact flops and bytes")
        yield Check("traces", "ok", "per-warp timelines")
        return
    yield Check("counts", "limited", f"only declared ones, since {cause}", fix)
    yield Check("traces", "limited", f"none, since {cause}", fix)


def _counters() -> Iterator[Check]:
    from tritonscope.capture.collectors.counters.reader import require_access

    try:
        require_access()
    except Exception as error:
        fix = error.fix if isinstance(error, NoCounters) else "See whether Nsight Compute can read them here."
        yield Check("counters", "limited", f"none for --counters, since {reason(error)}", fix)
    else:
        yield Check("counters", "ok", "the driver lets --counters read them")


def _clocks() -> Iterator[Check]:
    clocks = read_clocks(torch.cuda.current_device())
    if clocks is None:
        package = "amdsmi" if backends.is_hip() else "nvidia-ml-py"
        fix = f"pip install {package}. A container needs the driver's management library too."
        yield Check("clocks", "limited", "they cannot be read, so profiles will not record them", fix)
    elif clocks.throttle_reasons:
        detail = f"{clocks.sm_mhz:,} MHz, held down by: {', '.join(clocks.throttle_reasons)}"
        fix = "Times will be longer than they could be. See nvidia-smi -q -d PERFORMANCE."
        yield Check("clocks", "limited", detail, fix)
    else:
        yield Check("clocks", "ok", f"{clocks.sm_mhz:,} MHz now")


def _ceilings() -> Iterator[Check]:
    device = _current()
    path = measured.cache_path(device)
    if known := published_ceilings(device):
        yield Check("ceilings", "ok", f"{known.name}, from {known.source}")
    elif kept := measured.kept_ceilings(device):
        yield Check("ceilings", "ok", f"{kept.source}, and kept in {path}")
    else:
        try:
            writable_path(path)
        except TritonscopeError as error:
            fix = "Set XDG_CACHE_HOME to a folder that you can write."
            yield Check("ceilings", "limited", f"each process will measure them: {error}", fix)
        else:
            yield Check("ceilings", "ok", "not in the table, so the first profile will measure them")
