"""The C sink and the timer around it, fed with made-up records that CUPTI's own header lays out."""

import ctypes
import platform
import subprocess
import threading
import time
from pathlib import Path

import pytest
import triton

from tests.support.interrupting import interrupt_at, lines_of
from tritonscope.capture.cupti import sink, tagging
from tritonscope.capture.timers import cupti
from tritonscope.errors import Unsupported

HEADERS = Path(triton.__file__).parent / "backends" / "nvidia" / "include"
NAME = ctypes.create_string_buffer(b"_Z3addPfi")
WHERE = ".start = 100, .end = 350, .deviceId = 1, .streamId = 7"
IN_A_GRAPH = ".graphId = 3, .graphNodeId = 3ull << 32 | 9"
RECORDS = {
    "kernel": (
        "Kernel9",
        f"10, {WHERE}, .correlationId = 41, .name = (char *){ctypes.addressof(NAME)}, "
        ".gridX = 2, .gridY = 3, .gridZ = 4, .blockX = 32, .blockY = 4, .blockZ = 2, "
        ".registersPerThread = 40, .staticSharedMemory = 16, .dynamicSharedMemory = 1024",
    ),
    "nameless": ("Kernel9", f"10, {WHERE}, .correlationId = 42, {IN_A_GRAPH}"),
    "copy": ("Memcpy5", f"1, {WHERE}, .correlationId = 43, .copyKind = 2, .bytes = 1ull << 33, {IN_A_GRAPH}"),
    "odd copy": ("Memcpy5", f"1, {WHERE}, .copyKind = 200"),
    "fill": ("Memset4", f"2, {WHERE}, .correlationId = 44, .value = 2, .bytes = 64"),
    "peer": ("MemcpyPtoP4", f"22, {WHERE}, .correlationId = 45, .copyKind = 10, .bytes = 8, {IN_A_GRAPH}"),
    "api": ("API", "5, .correlationId = 41"),
    "launch tag": ("ExternalCorrelation", "39, .externalKind = 5, .externalId = 6, .correlationId = 41"),
    "call tag": (
        "ExternalCorrelation",
        "39, .externalKind = 4, .externalId = 1ull << 32, .correlationId = 45",
    ),
    "torch's tag": ("ExternalCorrelation", "39, .externalKind = 3, .externalId = 8, .correlationId = 43"),
}


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    program = tmp_path_factory.mktemp("records") / "print"
    statements = "".join(
        f"{{ static CUpti_Activity{struct} record = {{{fields}}}; show(&record, sizeof record); }}"
        for struct, fields in RECORDS.values()
    )
    source = (
        "#include <stdio.h>\n#include <cupti_activity.h>\n"
        'void show(void *at, int size) { while (size--) printf("%02x", *(unsigned char *)at++); puts(""); }\n'
        f"int main(void) {{ {statements} }}"
    )
    subprocess.run(
        ["gcc", "-isystem", HEADERS, "-xc", "-", "-o", program], input=source, text=True, check=True
    )
    lines = subprocess.run([program], capture_output=True, text=True, check=True).stdout.split()
    return dict(zip(RECORDS, map(bytes.fromhex, lines), strict=True))


def requested_buffer():
    buffer, size = ctypes.c_void_p(), ctypes.c_size_t()
    sink.library().sink_buffer_requested(*map(ctypes.byref, (buffer, size, ctypes.c_size_t())))
    return buffer, size


class Library:
    """Plays CUPTI's part: it asks the sink for a buffer, fills it, and walks it for the sink."""

    def __init__(self):
        self.version, self.dropped, self.starts, self.flushes = 130_001, 0, [], []
        sizes = ctypes.POINTER(ctypes.c_size_t)
        function = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, sizes)
        self.cuptiActivityGetNextRecord = function(self._next_record)
        self.cuptiActivityGetNumDroppedRecords = function(self._count_dropped)
        self.cuptiActivityPushExternalCorrelationId = self.cuptiActivityPopExternalCorrelationId = function(
            id
        )
        self._name, self._handle = "libc.so.6", object()
        self.subscriber, self.kinds, self.refused_kind = None, set(), None

    def __getattr__(self, name):
        return lambda *_: 0

    def cuptiGetVersion(self, version):
        version._obj.value = self.version

    def cuptiSubscribe(self, handle, callback, _):
        if self.subscriber:
            return 39  # CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED
        handle._obj.value, self.subscriber = 1, callback
        return 0

    def cuptiUnsubscribe(self, handle):
        self.subscriber = None

    def cuptiActivityEnable(self, kind):
        if kind == self.refused_kind:
            return 27  # CUPTI_ERROR_NOT_SUPPORTED
        self.kinds.add(kind)
        return 0

    def cuptiActivityDisable(self, kind):
        self.kinds.discard(kind)

    def call_the_driver(self, correlation):
        for site in (0, 1):
            self.subscriber(None, 1, 307, (ctypes.c_uint64 * 9)(site, *[0] * 7, correlation))

    def cuptiActivitySetAttribute(self, attribute, size, value):
        self.trusts_zeros = bool(value._obj.value)

    def cuptiActivityFlushAll(self, flag):
        self.flushes.append(flag)

    def deliver(self, *records):
        buffer, size = requested_buffer()
        valid = 0
        for record in records:
            self.starts.append(buffer.value + valid)
            ctypes.memmove(self.starts[-1], record, len(record))
            valid += len(record)
        self.starts.reverse()
        sink.library().sink_buffer_completed(None, 0, buffer, size, ctypes.c_size_t(valid))
        return buffer.value

    def _next_record(self, buffer, valid, record):
        if not self.starts:
            return 12  # CUPTI_ERROR_MAX_LIMIT_REACHED
        record[0] = self.starts.pop()
        return 0

    def _count_dropped(self, context, stream, dropped):
        dropped[0], self.dropped = self.dropped, 0
        return 0


@pytest.fixture
def library(monkeypatch):
    library = Library()
    monkeypatch.setattr(cupti, "_load_cupti", lambda: library)
    load = ctypes.PyDLL
    monkeypatch.setattr(ctypes, "PyDLL", lambda name: library if name == library._name else load(name))
    monkeypatch.setattr(cupti.shared_cupti, "protons", lambda: None)
    monkeypatch.setattr(cupti.shared_cupti, "lend_to_proton", lambda _: None)
    return library


def test_each_kind_of_record_becomes_a_row_with_its_own_tags(library, records):
    timer = cupti.CuptiTimer()
    library.deliver(*records.values())
    rows, notes = timer.stop()

    names = ["add(float*, int)", "?", "Memcpy DtoH", "Memcpy", "Memset", "Memcpy PtoP"]
    assert (rows["name"].tolist(), notes) == (names, [])
    assert rows[["start", "end", "device", "stream"]].to_numpy().tolist() == [[100, 350, 1, 7]] * 6
    shape = ["grid_x", "grid_y", "grid_z", "threads", "registers", "shared"]
    assert rows.loc[0, shape].tolist() == [2, 3, 4, 256, 40, 1040]
    assert rows[["bytes", "graph", "node", "tag", "call_tag"]].to_dict("list") == {
        "bytes": [0, 0, 2**33, 0, 64, 8],
        "graph": [0, 3, 3, 0, 0, 3],
        "node": [0, 9, 9, 0, 0, 9],
        "tag": [6, 0, 0, 0, 0, 0],
        "call_tag": [0, 0, 0, 0, 0, 2**32],
    }


def test_the_callback_gives_a_call_the_innermost_tags_of_its_own_thread(library, records):
    timer = cupti.CuptiTimer()
    push_call = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_uint64)(timer.tag_functions[0])
    timer.pop()  # The stack is empty, so this does nothing.
    for tag in range(1, 1001):
        timer.push(tag)
    library.call_the_driver(41)
    for _ in range(999):
        timer.pop()
    library.call_the_driver(42)
    other = threading.Thread(
        target=lambda: (push_call(tagging.CALL_KIND, 2**32), library.call_the_driver(43))
    )
    other.start()
    other.join()
    timer.pop()
    library.call_the_driver(44)
    library.deliver(*(records[name] for name in ("kernel", "nameless", "copy", "fill")))

    assert library.kinds.isdisjoint(tagging.RECORD_KINDS)
    assert timer.stop()[0][["tag", "call_tag"]].to_numpy().tolist() == [[1000, 0], [1, 0], [0, 2**32], [0, 0]]
    assert (library.subscriber, library.kinds) == (None, set())


def test_another_subscriber_keeps_its_place_and_cuptis_own_tags_serve(library):
    library.subscriber = "torch.profiler"
    timer = cupti.CuptiTimer()
    assert library.kinds.issuperset(tagging.RECORD_KINDS)
    assert timer.push.func is library.cuptiActivityPushExternalCorrelationId
    timer.stop()
    assert (library.subscriber, library.kinds) == ("torch.profiler", set())


def test_the_next_timer_frees_what_an_interrupt_in_a_start_left_behind(library):
    timers = []
    lines = lines_of(lambda: timers.append(cupti.CuptiTimer()))
    timers[0].stop()
    assert "capture/cupti/tagging.py" in dict(lines)
    for line in lines:
        interrupt_at(line, cupti.CuptiTimer)
        cupti.CuptiTimer().stop()
        assert (library.subscriber, library.kinds) == (None, set()), line


def test_a_start_that_fails_leaves_cupti_free(library):
    library.refused_kind = cupti._WORK_KINDS[-1]
    with pytest.raises(Unsupported, match="cuptiActivityEnable failed"):
        cupti.CuptiTimer()
    assert (library.subscriber, library.kinds) == (None, set())


def test_buffers_are_zero_and_cupti_is_told_so_only_while_they_are_ours(library):
    timer, libc = cupti.CuptiTimer(), ctypes.CDLL(None)
    assert library.trusts_zeros
    for _ in range(3):
        buffer, size = requested_buffer()
        assert ctypes.string_at(buffer, size.value) == bytes(size.value)
        ctypes.memset(buffer, 0xFF, size.value)
        libc.free(buffer)  # Proton does this with any buffer that it is handed.
    timer.stop()
    assert not library.trusts_zeros


def test_a_buffer_that_is_used_again_is_zero_again(library, records):
    timer = cupti.CuptiTimer()
    first = library.deliver(*[records["kernel"]] * 3)
    buffer, size = requested_buffer()
    assert (buffer.value, ctypes.string_at(buffer, size.value)) == (first, bytes(size.value))
    ctypes.CDLL(None).free(buffer)
    assert len(timer.stop()[0]) == 3


def test_records_of_many_buffers_are_kept_and_a_tag_may_come_in_a_later_one(library, records):
    timer = cupti.CuptiTimer()
    library.deliver(*[records["kernel"]] * 3000)
    library.deliver()
    library.deliver(records["launch tag"], records["launch tag"])
    assert timer.stop()[0]["tag"].tolist() == [6] * 3000


def test_dropped_records_give_a_note(library, records):
    timer, library.dropped = cupti.CuptiTimer(), 1200
    library.deliver(records["fill"])
    rows, notes = timer.stop()
    assert (len(rows), notes) == (1, ["CUPTI dropped 1,200 records: some work has no row or no time."])


def test_a_record_with_fewer_fields_gives_a_note_and_no_row(library, records):
    timer = cupti.CuptiTimer()
    library.deliver(records["kernel"][:48], records["fill"], records["copy"][:32])
    rows, (note,) = timer.stop()
    assert (rows["name"].tolist(), note.partition(":")[0]) == (
        ["Memset"],
        "2 of CUPTI's records have an unknown layout",
    )


@pytest.mark.parametrize("version", [17, 140_000])
def test_an_unknown_release_is_refused(library, version):
    library.version = version
    with pytest.raises(Unsupported, match=f"version {version} have an unknown layout"):
        cupti.CuptiTimer()


def test_a_stop_that_is_interrupted_at_any_line_loses_nothing(library, records):
    def started():
        timer = cupti.CuptiTimer()
        library.deliver(records["launch tag"], records["kernel"])
        return timer

    for line in lines_of(started().stop):
        timer = started()
        interrupt_at(line, timer.stop)
        assert [timer.stop()[0]["tag"].tolist() for _ in range(2)] == [[6], [6]], line
        assert (library.subscriber, library.kinds) == (None, set()), line


def test_what_arrives_between_profiles_is_in_neither(library, records):
    first = cupti.CuptiTimer().stop()[0]
    library.deliver(records["kernel"])
    assert (len(first), len(cupti.CuptiTimer().stop()[0])) == (0, 0)


@pytest.mark.parametrize(
    ("release", "clock"),
    [("5.15.167.4-microsoft-standard-WSL2", time.CLOCK_MONOTONIC_RAW), ("6.8.0-45", time.CLOCK_REALTIME)],
)
def test_the_clock_is_the_one_that_cupti_asks_for_and_counts_from_1970(monkeypatch, release, clock):
    monkeypatch.setattr(platform, "release", lambda: release)
    ours = sink.library.__wrapped__()
    ours.sink_nanoseconds.restype = ctypes.c_uint64
    assert (sink._clock(), ours.sink_nanoseconds()) == (clock, pytest.approx(time.time_ns(), abs=60e9))
