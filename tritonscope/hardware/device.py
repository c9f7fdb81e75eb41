"""Asks the driver about a GPU, its streams and its memory."""

from __future__ import annotations

import ctypes
import functools
import uuid
from collections.abc import Callable
from typing import Any

from tritonscope.compat import backends
from tritonscope.errors import TritonscopeError
from tritonscope.model.device import CDNA, Device
from tritonscope.model.far_memory import HOST

_WORKGROUPS_PER_CU = 16  # Each takes one of the CU's barriers.
_CDNA_REGISTERS = 512 * 1024 // 4
_TwoInts, _TwoPointers = ctypes.c_int * 2, ctypes.c_void_p * 2
_KIND_AND_OWNER = _TwoInts(2, 9)  # CU_POINTER_ATTRIBUTE_MEMORY_TYPE and _DEVICE_ORDINAL
_HOST_MEMORY, _DEVICE_MEMORY = 1, 2  # CUmemorytype
# The GB/s of a PCIe lane in one direction, by generation: its signal rate, less its line code.
_LANE_GBPS = {1: 0.25, 2: 0.5, 3: 128 / 130, 4: 2 * 128 / 130, 5: 4 * 128 / 130, 6: 8.0}


def is_capturing(stream: int) -> bool:
    """Tells whether work on this stream goes into a CUDA graph. The default stream's cannot."""
    if not stream:
        return False
    status = ctypes.c_int()
    _capture_query()(ctypes.c_void_p(stream), ctypes.byref(status))
    return bool(status.value)


@functools.cache
def _capture_query() -> Callable[..., int]:
    if backends.is_hip():
        return ctypes.PyDLL(backends.hip_library()).hipStreamIsCapturing
    return _driver().cuStreamIsCapturing


@functools.cache
def _driver() -> ctypes.PyDLL:
    return ctypes.PyDLL("libcuda.so.1")


@functools.cache
def query_device(index: int) -> Device:
    """Reads a device's limits. It creates no context, and still works after a kernel has faulted."""
    return _hip_device(index) if backends.is_hip() else _cuda_device(index)


def _hip_device(index: int) -> Device:
    told = backends.hip_properties(index)
    architecture = told["arch"].partition(":")[0]
    return Device(
        name=told["name"],
        capability=architecture,
        sms=told["multiprocessor_count"],
        clock_ghz=told["sm_clock_rate"] / 1e6,
        warps_per_sm=told["max_threads_per_sm"] // told["warpSize"],
        programs_per_sm=_WORKGROUPS_PER_CU,
        # HIP's figure is for one workgroup.
        registers_per_sm=_CDNA_REGISTERS if architecture in CDNA else told["max_num_regs"],
        shared_bytes_per_sm=told["max_shared_mem"],
        reserved_shared_bytes=0,
        l2_bytes=told["l2"] or None,
        lanes=told["warpSize"],
    )


def _cuda_device(index: int) -> Device:
    name = ctypes.create_string_buffer(256)
    _ask("cuDeviceGetName", index, name, len(name))
    attribute = functools.partial(_attribute, index)
    return Device(
        name=name.value.decode(),
        capability=f"{attribute(75)}.{attribute(76)}",
        sms=attribute(16),
        clock_ghz=attribute(13) / 1e6,
        warps_per_sm=attribute(39) // attribute(10),
        programs_per_sm=attribute(106),
        registers_per_sm=attribute(82),
        shared_bytes_per_sm=attribute(81),
        reserved_shared_bytes=attribute(111),
        l2_bytes=attribute(38) or None,
        lanes=attribute(10),
        host_link_gbps=_host_link_gbps(index),
    )


def _host_link_gbps(index: int) -> float | None:
    """Gives the most that this GPU's PCIe slot carries one way, if that is its link to the host."""
    # A GPU that walks the host's page tables, as beside a Grace CPU, has a faster link than its PCIe.
    if _attribute(index, 100) or _shares_the_hosts_memory(index) or not (found := nvml_device(index)):
        return None
    nvml, handle = found
    try:
        lane_gbps = _LANE_GBPS[nvml.nvmlDeviceGetMaxPcieLinkGeneration(handle)]
        return lane_gbps * int(nvml.nvmlDeviceGetMaxPcieLinkWidth(handle)) or None
    except (nvml.NVMLError, KeyError):
        return None


@functools.cache
def nvml_device(index: int) -> tuple[Any, Any] | None:
    """Gives NVML and its handle. It numbers devices in its own order, and ignores CUDA_VISIBLE_DEVICES."""
    try:
        import pynvml

        name = f"GPU-{cuda_uuid(index)}"
        pynvml.nvmlInit()
        return pynvml, pynvml.nvmlDeviceGetHandleByUUID(name)
    except Exception:
        return None


def far_place(address: int, index: int) -> str | None:
    """Gives `host` or another GPU's name, if device `index` reaches this address over a link."""
    if not _has_driver():
        return None
    found = _TwoInts()
    slots = _TwoPointers(ctypes.addressof(found), ctypes.addressof(found) + 4)
    if _driver().cuPointerGetAttributes(2, _KIND_AND_OWNER, slots, ctypes.c_uint64(address)):
        return None
    kind, owner = found
    if kind == _HOST_MEMORY:
        return None if _shares_the_hosts_memory(index) else HOST
    return f"cuda:{owner}" if kind == _DEVICE_MEMORY and owner != index else None


@functools.cache
def _has_driver() -> bool:
    try:
        _driver()
    except OSError:
        return False
    return True


@functools.cache
def _shares_the_hosts_memory(index: int) -> bool:
    """Tells whether this is an integrated GPU, such as the GB10, which has no memory of its own."""
    return bool(_attribute(index, 18))


def _attribute(index: int, number: int) -> int:
    """Reads the CUdevice_attribute of this number."""
    value = ctypes.c_int()
    _ask("cuDeviceGetAttribute", index, ctypes.byref(value), number)
    return value.value


def cuda_uuid(index: int) -> uuid.UUID:
    """Gives the device's UUID, which for a MIG slice is that of the whole GPU."""
    raw = ctypes.create_string_buffer(16)
    _ask("cuDeviceGetUuid", index, raw)
    return uuid.UUID(bytes=raw.raw)


def _ask(function: str, index: int, *args: object) -> None:
    """Calls a function whose last argument is a device."""
    cuda, handle = _driver(), ctypes.c_int()
    status = (
        cuda.cuInit(0)
        or cuda.cuDeviceGet(ctypes.byref(handle), index)
        or getattr(cuda, function)(*args, handle)
    )
    if status:
        raise TritonscopeError(f"the CUDA driver gave error {status} when asked about device {index}")
