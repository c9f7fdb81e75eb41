"""What the timer assumes of CUPTI, against real headers.

Triton ships those of CUPTI 12. Any `nvidia-cuda-cupti` wheel on the path is checked too.
"""

import ctypes
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.cupti_headers import TRITONS, header_folders, release_of
from tritonscope.capture.cupti import sink, tagging
from tritonscope.capture.cupti.symbols import demangle
from tritonscope.capture.timers import cupti
from tritonscope.compat import shared_cupti

SINK = Path(sink.__file__).with_suffix(".c")

PLACE = "deviceId streamId correlationId graphId graphNodeId start end"
# Each release writes its newest version of a record.
FIELDS = {
    ("Kernel", "Kernel"): f"{PLACE} name registersPerThread gridX gridY gridZ "
    "blockX blockY blockZ staticSharedMemory dynamicSharedMemory kind",
    ("Copy", "Memcpy"): f"{PLACE} bytes copyKind kind",
    ("Copy", "Memset"): f"{PLACE} bytes kind",
    ("Copy", "MemcpyPtoP"): "deviceId streamId start end bytes copyKind kind",
    ("PeerCopy", "MemcpyPtoP"): "correlationId graphId graphNodeId",
    ("Correlation", "ExternalCorrelation"): "externalKind externalId correlationId kind",
}
PARAMETERS = {
    "cuptiActivityEnable": "unsigned",
    "cuptiActivityDisable": "unsigned",
    "cuptiActivityEnableDriverApi": "uint32_t, uint8_t",
    "cuptiActivityEnableRuntimeApi": "uint32_t, uint8_t",
    "cuptiActivityFlushAll": "uint32_t",
    "cuptiActivitySetAttribute": "unsigned, size_t *, void *",
    "cuptiFinalize": "void",
    "cuptiGetVersion": "uint32_t *",
    "cuptiActivityGetNextRecord": "uint8_t *, size_t, CUpti_Activity **",
    "cuptiActivityGetNumDroppedRecords": "CUcontext, uint32_t, size_t *",
    "cuptiActivityPushExternalCorrelationId": "unsigned, uint64_t",
    "cuptiActivityPopExternalCorrelationId": "unsigned, uint64_t *",
    "cuptiActivityRegisterTimestampCallback": "__typeof__(sink_nanoseconds) *",
    "cuptiActivityRegisterCallbacks": "__typeof__(sink_buffer_requested) *, "
    "void (*)(CUcontext, uint32_t, uint8_t *, size_t, size_t)",
    "cuptiSubscribe": "CUpti_SubscriberHandle *, CUpti_CallbackFunc, void *",
    "cuptiUnsubscribe": "CUpti_SubscriberHandle",
    "cuptiEnableDomain": "uint32_t, CUpti_SubscriberHandle, unsigned",
    "cuptiEnableCallback": "uint32_t, CUpti_SubscriberHandle, unsigned, uint32_t",
    "cuptiGetResultString": "unsigned, const char **",
}


@pytest.fixture(params=[12, 13], ids="CUPTI {}".format)
def folders(request):
    return header_folders(request.param)


def false_claims(folder, claims):
    checks = "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims)
    names = ("activity", "callbacks", "driver_cbid", "runtime_cbid", "version")
    headers = "".join(f"#include <cupti_{name}.h>\n" for name in names)
    source = f'#include "{SINK}"\n{headers}{checks}'
    includes = ["-isystem", folder, "-isystem", TRITONS]  # A wheel has no cuda.h.
    command = ["gcc", "-fsyntax-only", "-Wall", "-Werror", *includes, "-xc", "-"]
    errors = subprocess.run(command, input=source, text=True, capture_output=True).stderr
    return [line for line in errors.splitlines() if "error" in line]


def newest(folder, record):
    versions = re.findall(rf"}} (CUpti_Activity{record}(\d*));", (folder / "cupti_activity.h").read_text())
    return max(versions, key=lambda each: int(each[1] or 0))[0]


def test_records_are_laid_out_as_the_sink_reads_them(folders):
    for folder in folders:
        claims = [
            f"{measure.format(ours, field)} == {measure.format(theirs, field)}"
            for (ours, record), fields in FIELDS.items()
            for theirs in [newest(folder, record)]
            for field in fields.split()
            for measure in ("offsetof({}, {})", "sizeof((({} *)0)->{})")
        ]
        assert false_claims(folder, claims) == [], folder


def test_a_call_is_described_as_the_sink_reads_it(folders):
    fields = ("callbackSite", "correlationId")
    claims = [f"offsetof(ApiCall, {field}) == offsetof(CUpti_CallbackData, {field})" for field in fields]
    callback = "void (*)(void *, uint32_t, uint32_t, const void *)"
    claims.append(f"__builtin_types_compatible_p(CUpti_CallbackFunc, {callback})")
    for folder in folders:
        assert false_claims(folder, claims) == [], folder


def test_constants_have_the_values_that_are_passed(folders):
    kinds = ("MEMCPY", "MEMSET", "CONCURRENT_KERNEL", "MEMCPY2", "DRIVER", "RUNTIME", "EXTERNAL_CORRELATION")
    in_sink = ("MEMCPY", "MEMSET", "KERNEL", "PEER_MEMCPY", "EXTERNAL_CORRELATION")
    copies = re.findall(r'"Memcpy (\w+)"', SINK.read_text())
    values = [
        *zip(
            (f"ACTIVITY_KIND_{kind}" for kind in kinds), cupti._WORK_KINDS + tagging.RECORD_KINDS, strict=True
        ),
        *zip((f"ACTIVITY_KIND_{kind}" for kind in (*kinds[:4], kinds[-1])), in_sink, strict=True),
        *((f"ACTIVITY_MEMCPY_KIND_{name.upper()}", at) for at, name in enumerate(copies, 1)),
        *((f"DRIVER_TRACE_CBID_{name}", value) for name, value in tagging.DRIVER_QUERIES.items()),
        *((f"RUNTIME_TRACE_CBID_{name}", value) for name, value in tagging.RUNTIME_QUERIES.items()),
        ("EXTERNAL_CORRELATION_KIND_CUSTOM2", tagging.TAG_KIND),
        ("EXTERNAL_CORRELATION_KIND_CUSTOM2", "TAG_KIND"),
        ("EXTERNAL_CORRELATION_KIND_CUSTOM1", tagging.CALL_KIND),
        ("EXTERNAL_CORRELATION_KIND_CUSTOM1", "CALL_KIND"),
        ("ACTIVITY_FLAG_FLUSH_FORCED", cupti._FLUSH_FORCED),
        ("ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER", cupti._BUFFERS_COME_ZEROED),
        ("CB_DOMAIN_DRIVER_API", tagging.DRIVER_CALLS),
        ("API_ENTER", "API_ENTER"),
        ("SUCCESS", 0),
    ]
    claims = [f"(int)CUPTI_{name} == (int){value}" for name, value in values]
    claims.append("BUFFER_BYTES % ACTIVITY_RECORD_ALIGNMENT == 0")
    assert len(copies) == 10
    for folder in folders:
        known = [each for each in claims if release_of(folder) >= 13 or "cuCtxGetDevice_v2" not in each]
        assert false_claims(folder, known) == [], folder


def test_functions_take_what_they_are_given(folders):
    claims = [
        f"__builtin_types_compatible_p(__typeof__({name}), CUptiResult({parameters}))"
        for name, parameters in PARAMETERS.items()
    ]
    completed = "void(void *, uint32_t, uint8_t *, size_t, size_t)"
    claims.append(f"__builtin_types_compatible_p(__typeof__(sink_buffer_completed), {completed})")
    for folder in folders:
        assert false_claims(folder, claims) == [], folder


def test_a_false_claim_is_caught():
    assert (
        len(false_claims(TRITONS, ["offsetof(Kernel, end) == offsetof(CUpti_ActivityKernel9, start)"])) == 1
    )


def test_only_tracing_is_used_which_needs_no_counter_permission():
    """So the list above is complete, too."""
    source = "".join(Path(module.__file__).read_text() for module in (cupti, tagging))
    assert set(re.findall(r"\bcupti[A-Z]\w+", source)) == set(PARAMETERS)


def test_python_reads_what_the_sink_writes():
    claims = [f"{name} == {getattr(sink, f'_{name}')}" for name in ("ACTIVITIES", "CALL_TAGS", "LAUNCH_TAGS")]
    for struct, dtype in (("Activity", sink.ACTIVITY), ("Tag", sink.TAG)):
        claims.append(f"sizeof({struct}) == {dtype.itemsize}")
        claims += [f"offsetof({struct}, {name}) == {at}" for name, (_, at) in dtype.fields.items()]
    assert false_claims(TRITONS, claims) == []


def test_the_sink_builds_and_starts_empty():
    assert (len(sink.activities()), sink.notes()) == (0, [])


def test_cpp_names_are_demangled_and_others_are_kept():
    assert [demangle(name) for name in ("_Z3addPfi", "_Zbroken", "add")] == [
        "add(float*, int)",
        "_Zbroken",
        "add",
    ]


@pytest.mark.no_gpu
def test_proton_is_lent_the_library_only_while_it_starts(monkeypatch):
    from triton._C.libproton import proton

    monkeypatch.setenv("TRITON_CUPTI_LIB_PATH", "its own")
    monkeypatch.setattr(proton, "start", lambda *_: shared_cupti.protons())
    shared_cupti.lend_to_proton.__wrapped__("libc.so.6")
    assert proton.start("name", "shadow", "tree", "cupti", "")._handle == ctypes.CDLL("libc.so.6")._handle
    assert proton.start("name", "shadow", "tree", "instrumentation", "") is None
    assert os.environ["TRITON_CUPTI_LIB_PATH"] == "its own"
