"""What only a real driver shows of replaying our clone of a graph."""

import subprocess
import sys
import threading

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import cuda

import tritonscope as ts
from tests.support import cases
from tests.support.cases import ints, triton_rows
from tritonscope.gallery import kernels

pytestmark = pytest.mark.gpu

ROOMS = pytest.mark.parametrize("room", [1, 1 << 17], ids=["copies", "pauses"])


@pytest.fixture(autouse=True)
def watching():
    ts.watch_graphs()
    yield
    ts.watch_graphs(False)


def captured(step, generator=None, **options):
    step()
    graph = torch.cuda.CUDAGraph(**options)
    if generator:
        graph.register_generator_state(generator)
    with torch.cuda.graph(graph):
        result = step()
    return graph, result


def summed(lengths):
    out = torch.empty(1)
    cases.ragged_sums[(1,)](torch.ones(1024), lengths, out, BLOCK=64)
    return out


@ROOMS
@pytest.mark.parametrize("has_own_generator", [False, True])
def test_random_numbers_are_those_of_a_run_with_no_profile(room, has_own_generator):
    generator = torch.Generator("cuda") if has_own_generator else None

    def step():
        total = summed(torch.randint(1000, (room,), dtype=torch.int32, generator=generator))
        return torch.cat([total, torch.rand(4, generator=generator)])

    def replays():
        (generator or torch).manual_seed(1)
        return torch.stack([graph.replay() or result.clone() for _ in range(4)])

    graph, result = captured(step, generator)
    with ts.profile() as profile:
        seen = replays()
    assert torch.equal(seen, replays())
    assert len(set(seen[:, 0].tolist())) == 4
    assert triton_rows(profile)["bytes_loaded"].tolist() == (4 + 4 * seen[:, 0]).tolist()


@ROOMS
def test_the_rows_and_operators_are_those_of_the_users_own_graph(room):
    x, lengths = torch.randn(64, 64), torch.ones(room, dtype=torch.int32)
    graph, _ = captured(lambda: (x.sin(), summed(lengths + 1), x.clone() @ x, summed(lengths * 3), x.cos()))
    found = []
    for count in (False, True):
        with ts.profile(count=count) as profile:
            graph.replay()
            graph.replay()
        found.append(profile.launches[["operator", "caller_line", "graph"]].astype(object))
    assert found[0].equals(found[1])
    assert found[1]["operator"].iloc[-1] == "aten::cos"
    assert triton_rows(profile)["bytes_loaded"].tolist() == [12, 16] * 2


def test_the_user_keeps_their_executable_and_gets_the_memory_back():
    lengths = ints(5)
    graph, out = captured(lambda: summed(lengths), keep_graph=True)
    handles, reserved = [], torch.cuda.memory_reserved()
    for _ in range(2):
        with ts.profile() as profile:
            graph.replay()
        assert (triton_rows(profile)["bytes_loaded"].item(), out.item()) == (24, 5)
        handles.append(torch._C._CUDAGraph.raw_cuda_graph_exec(graph))
    assert (handles[0], torch.cuda.memory_reserved()) == (handles[1], reserved)


@ROOMS
def test_replays_from_other_streams_and_threads_are_each_counted(room):
    lengths = torch.zeros(room, dtype=torch.int32)
    graph, out = captured(lambda: (torch.cuda._sleep(10**6), summed(lengths.add_(1)))[1])
    streams = [torch.cuda.Stream() for _ in range(4)]

    def replay(stream):
        with torch.cuda.stream(stream):
            graph.replay()

    torch.cuda.synchronize()
    with ts.profile() as profile:
        for stream in streams:
            (thread := threading.Thread(target=replay, args=[stream])).start()
            thread.join()
    assert (triton_rows(profile)["bytes_loaded"].tolist(), out.item()) == ([12, 16, 20, 24], 5)


@pytest.mark.parametrize("count", [False, True], ids=["the user's", "our clone"])
def test_a_first_launch_after_a_flushed_copy_does_not_fault(count):
    lengths, pair = ints(5), torch.zeros(2, 128)
    graphs = [captured(lambda: summed(lengths) + 1) for _ in range(8)]
    for graph, out in graphs:
        with ts.profile(count=count, operators=False) as profile:
            graph.replay()
            pair[0].copy_(pair[1])
        assert (out.item(), profile.launches["graph"].tolist()) == (6, [True] * 3 + [False])


@triton.jit
def increment_early(source, target):
    cuda.gdc_launch_dependents()
    cuda.gdc_wait()
    tl.store(target, tl.load(source) + 1)


@triton.jit
def fill_early(length, target):
    cuda.gdc_wait()
    offsets = tl.arange(0, 128)
    tl.store(target + offsets, 1.0, offsets < tl.load(length))


@pytest.mark.skipif(
    torch.cuda.is_available() and torch.cuda.get_device_capability() < (9, 0), reason="no PDL"
)
def test_dependent_launches_keep_their_order():
    length, target = ints(0), torch.zeros(128)

    def step():
        for _ in range(2):
            increment_early[(1,)](length, length, launch_pdl=True)
        total = summed(length)
        increment_early[(1,)](length, length, launch_pdl=True)
        fill_early[(1,)](length, target, launch_pdl=True)
        return total

    graph, total = captured(step)
    with ts.profile() as profile:
        graph.replay()
        graph.replay()
    assert (total.item(), target.sum().item()) == (8, 9)
    moved = triton_rows(profile).eval("bytes_loaded + bytes_stored")
    assert moved.tolist() == [8, 8, 28, 8, 28, 8, 8, 40, 8, 40]


def test_a_compiled_lookup_in_inductors_own_graphs_is_counted():
    table, rows = torch.randn(1000, 64), torch.zeros(256, dtype=torch.int64)
    lookup = torch.compile(lambda table, rows: table[rows * 2].sin(), mode="reduce-overhead")
    for _ in range(3):
        lookup(table, rows)
    with ts.profile() as profile:
        for distinct in (1, 100):
            result = lookup(table, rows.copy_(torch.arange(256) % distinct))
    torch.testing.assert_close(result, table[rows * 2].sin())
    found = profile.launches.query("origin == 'inductor' and graph")
    assert found["count_source"].tolist() == ["exact"] * 2
    assert found["bytes"].diff().iloc[1] == 99 * 64 * 4


def attention_in_a_graph():
    qkv = torch.randn(3, 8, 1024, 64, dtype=torch.float16)
    graph, out = captured(lambda: kernels.attention(*(qkv * 0.5)) + 1)
    graph.replay()
    return graph, out, out.clone()


def test_a_trace_reaches_a_kernel_in_a_graph():
    graph, out, expected = attention_in_a_graph()
    with ts.profile(trace=True) as profile:
        for _ in range(3):
            graph.replay()
    rows = triton_rows(profile)
    assert (rows["traced"].tolist(), rows["graph"].all()) == ([True, False, False], True)
    assert {"mma", "math"} <= set(profile.scopes["kind"])
    assert len(profile.launches) == 9
    assert torch.equal(out, expected)


@pytest.mark.timed
def test_experiments_and_counters_reach_a_kernel_in_a_graph():
    graph, out, expected = attention_in_a_graph()
    with ts.profile(explain=True, explain_s=15, counters=True) as profile:
        graph.replay()
    assert set(profile.experiments.dropna(subset="ratio")["kind"]) >= {"remove", "change"}
    assert profile.counters["dram_read_bytes"].item() == pytest.approx(3 * 8 * 1024 * 64 * 2, rel=0.1)
    assert torch.equal(out, expected)


WITH_NCCL = """
import torch, torch.distributed as dist, tritonscope as ts
from tests.support import cases

dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
values, out = torch.ones(2, 1024, device="cuda")
length = torch.full((1,), 5, dtype=torch.int32, device="cuda")

def step():
    cases.ragged_sums[(1,)](values, length, out, BLOCK=64)
    dist.all_reduce(out, dist.ReduceOp.AVG)

step()
with ts.profile() as profile:
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    graph.replay()
    torch.cuda.synchronize()
    del graph
    dist.destroy_process_group()
print(cases.triton_rows(profile)["bytes_loaded"].item(), out[0].item())
"""


def test_a_graph_with_a_collective_is_counted_and_nccl_can_end():
    done = subprocess.run([sys.executable, "-c", WITH_NCCL], capture_output=True, text=True, timeout=120)
    assert done.stdout.split()[-2:] == ["24", "5.0"], done.stderr
