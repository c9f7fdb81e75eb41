"""Each replay of a graph gets the counts of its own memory. These run on a GPU, or else on the stand-in."""

import contextlib
import ctypes
import gc
import signal
import threading
import types
import weakref

import pytest
import torch
import triton
import triton.language as tl

import tritonscope as ts
from tests.support import cases
from tests.support.cases import ints, triton_rows
from tests.support.cupti_headers import TRITONS, false_claims
from tests.support.standin import column, fresh
from tests.support.tagging import Tagging
from tritonscope.capture.collectors.keeping import Keeper
from tritonscope.capture.timers.base import Timer
from tritonscope.hardware.graph_clone import GraphClone
from tritonscope.hardware.graph_driver import CUDA_MEMCPY3D

ON_THE_HOST = not torch.cuda.is_available()


@pytest.fixture(autouse=True)
def watching(request, monkeypatch):
    with contextlib.ExitStack() as stack:
        if ON_THE_HOST:
            stack.callback(Tagging(request.getfixturevalue("device"), monkeypatch).close)
        ts.watch_graphs()
        yield
        ts.watch_graphs(False)


@pytest.fixture
def captured(request):
    """Runs a step once, and then captures it. `beside` goes on another stream for the whole of the step."""

    def capture(step, beside=lambda: None):
        step(), beside()
        graph = torch.cuda.CUDAGraph()
        if ON_THE_HOST:
            device = request.getfixturevalue("device")
            with device.capture(graph, 2):
                step()
                with device.on_stream(2):
                    beside()
            return graph
        with torch.cuda.graph(graph):
            main, side = torch.cuda.current_stream(), torch.cuda.Stream()
            side.wait_stream(main)
            step()
            with torch.cuda.stream(side):
                beside()
            main.wait_stream(side)
        return graph

    return capture


def add(source, target, amount):
    tl.store(target, tl.load(source) + amount)


class Step:
    """Sums `given` values and then ten more. The length is made, used and wiped inside the step."""

    def __init__(self, room=1):
        self.given, self.zero, self.length = ints(0), ints(0), torch.zeros(room, dtype=torch.int32)
        self.values, self.sums = torch.ones(1024), torch.zeros(2, 4)
        self.add, self.sum = triton.jit(add), fresh(cases.ragged_sums)

    def __call__(self):
        for amount, out in zip((0, 10), self.sums, strict=True):
            self.add[(1,)](self.given, self.length, amount)
            self.sum[(1,)](self.values, self.length, out, BLOCK=64)
        self.add[(1,)](self.zero, self.length, 0)

    def replayed(self, graph, lengths, **options):
        with ts.profile(**options) as profile:
            for length in lengths:
                self.given.fill_(length)
                graph.replay()
        assert (self.sums[:, 0].tolist(), self.length[0].item()) == ([length, length + 10], 0)
        return profile


def sums(profile):
    return profile.launches[profile.launches["kernel"] == "ragged_sums"]


def loaded(lengths):
    return [4 + 4 * (length + more) for length in lengths for more in (0, 10)]


def test_each_replay_is_counted_from_a_tensor_that_the_graph_makes_and_overwrites(captured):
    step, lengths = Step(), [5, 700, 5, 0, 64]
    profile = step.replayed(captured(step), lengths)
    assert sums(profile)["bytes_loaded"].tolist() == loaded(lengths)
    rows = profile.launches[profile.launches["graph"]]
    assert rows["kernel"].tolist() == ["add", "ragged_sums", "add", "ragged_sums", "add"] * 5
    assert (set(rows["count_source"]), rows["perturbed"].any()) == ({"exact"}, False)
    assert "Memcpy DtoD" not in set(profile.launches["kernel"])


def test_a_graph_serves_one_profile_after_another_and_runs_as_before_between_them(captured):
    graph = captured(step := Step())
    for length in (3, 90):
        assert sums(step.replayed(graph, [length]))["bytes_loaded"].tolist() == loaded([length])
        step.given.fill_(7)
        graph.replay()
        assert step.sums[:, 0].tolist() == [7, 17]


def test_many_deciding_bytes_pause_the_replay_for_a_twin(captured):
    step, lengths = Step(room=1 << 17), [5, 700, 0]
    profile = step.replayed(captured(step), lengths)
    assert sums(profile)["bytes_loaded"].tolist() == loaded(lengths)
    assert triton_rows(profile)["perturbed"].tolist() == [False, True, False, True, False] * 3
    assert set(triton_rows(profile)["count_source"]) == {"exact"}


def test_one_graph_can_have_both_copies_and_pauses(captured):
    small, large = Step(), Step(room=1 << 17)
    large.given = small.given
    profile = small.replayed(captured(lambda: (small(), large(), small())), [5, 80])
    assert sums(profile)["bytes_loaded"].tolist() == loaded([5, 5, 5, 80, 80, 80])
    assert sums(profile)["perturbed"].tolist() == [False, False, True, True, False, False] * 2
    assert profile.launches["graph"].sum() == 30


def test_replays_past_the_room_for_copies_are_still_exact_and_the_profile_says_so(captured):
    step, lengths = Step(room=128), [1, 2] * 31
    graph = captured(step)
    with pytest.warns(ts.TritonscopeWarning, match="ran out"):
        rows = sums(step.replayed(graph, lengths, scratch_mb=1))
    assert rows["bytes_loaded"].tolist() == loaded(lengths)
    assert rows["perturbed"].tolist() == [False] * 118 + [True] * 6


def test_copies_serve_beside_another_stream_but_no_pause_is_made_there(captured):
    other = Step()
    other.given.fill_(20)
    step = Step()
    rows = sums(step.replayed(captured(step, beside=other), [5]))
    assert sorted(rows["bytes_loaded"]) == loaded([5, 20])

    step = Step(room=1 << 17)
    rows = sums(step.replayed(captured(step, beside=other), [5]))
    assert rows["bytes_loaded"].dropna().tolist() == loaded([20])
    assert rows["note"].dropna().str.contains("other streams run beside it").tolist() == [True] * 2


def test_a_launch_is_kept_for_reruns_with_its_memory_from_inside_the_graph(captured, monkeypatch):
    graph, snapshots = captured(step := Step()), []

    def follow_up(keeper, tables):
        snapshots.extend(each.snapshot for each in keeper._kept.values())
        return tables

    monkeypatch.setattr(Keeper, "follow_up", follow_up)
    profile = step.replayed(graph, [33, 2], explain=True, kernel="ragged_sums")
    assert sums(profile)["bytes_loaded"].tolist() == loaded([33, 2])
    assert sums(profile)["perturbed"].tolist() == [True, False, False, False]
    (snapshot,) = snapshots
    with snapshot.on_device() as launch:
        assert launch.args[1].tolist() == [33]


@pytest.mark.parametrize("presses", [1, 3])
def test_ctrl_c_in_a_pause_leaves_no_replay_half_done(captured, monkeypatch, presses):
    graph = captured(step := Step())
    monkeypatch.setattr(
        Keeper, "on_launch", lambda *_: list(map(signal.raise_signal, [signal.SIGINT] * presses))
    )
    with pytest.raises(KeyboardInterrupt):
        step.replayed(graph, [9], explain=True, kernel="ragged_sums")
    assert (step.sums[:, 0].tolist(), step.length.item()) == ([9, 19], 0)
    assert sums(ts.last())["bytes_loaded"].tolist() == loaded([9])


@pytest.mark.no_gpu
@pytest.mark.parametrize("options", [{"count": False}, {"kernel": "add"}])
def test_where_nothing_is_needed_the_users_own_graph_runs(captured, device, options):
    graph = captured(step := Step())
    step.replayed(graph, [5], **options)
    assert "Memcpy DtoD" not in device.ran


@pytest.mark.no_gpu
@pytest.mark.parametrize("why", ["the driver refused it", "allocates memory"])
def test_a_graph_that_cannot_be_cloned_runs_as_it_is_and_says_why(captured, device, why):
    if why == "allocates memory":
        device.graph_driver.type_of = lambda node: 10
    device.graph_driver.refuses.add("instantiate")
    profile = (step := Step()).replayed(captured(step), [5, 6])
    assert column(profile, "count_source") == ["exact", "unknown", "exact", "unknown", "exact"] * 2
    assert (
        sums(profile)["note"]
        .str.fullmatch(f"not counted: memory decides its counts, and [^;]*{why}[^;]*")
        .all()
    )


@pytest.mark.no_gpu
def test_torchs_own_code_round_a_replay_sees_the_users_executable_and_a_whole_replay(captured, monkeypatch):
    graph, seen, replay = captured(step := Step(room=1 << 17)), [], torch.cuda.CUDAGraph.replay

    def with_hooks(self):
        seen.append(self.slot.value)
        replay(self)
        seen.extend([self.slot.value, step.sums[:, 0].tolist()])

    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", with_hooks)
    assert sums(step.replayed(graph, [5]))["bytes_loaded"].tolist() == loaded([5])
    assert seen == [graph.slot.value, graph.slot.value, [5, 15]]


@pytest.mark.no_gpu
def test_an_open_capture_costs_only_the_replays_that_it_overlaps(captured, device):
    graph = captured(step := Step())
    step.given.fill_(5)
    with ts.profile() as profile:
        with device.on_stream(3):
            (other := torch.cuda.CUDAGraph()).capture_begin()
        graph.replay()
        other.capture_end()
        graph.replay()
    assert sums(profile)["bytes_loaded"].iloc[2:].tolist() == loaded([5])
    assert sums(profile)["note"].dropna().str.contains("was being captured").tolist() == [True] * 2


@pytest.mark.no_gpu
def test_a_pause_holds_no_other_graph_up(captured, monkeypatch):
    step, beside = Step(), Step()
    paused, other, is_waiting = captured(step), captured(beside), []

    def on_launch(*_):
        if not is_waiting:
            is_waiting.append(None)
            (thread := threading.Thread(target=other.replay)).start()
            thread.join(30)
            is_waiting[0] = thread.is_alive()

    monkeypatch.setattr(Keeper, "on_launch", on_launch)
    step.replayed(paused, [5], explain=True, kernel="ragged_sums")
    assert is_waiting == [False]


@pytest.mark.no_gpu
@pytest.mark.parametrize(("room", "count", "parts"), [(1, False, 1), (1, True, 1), (1 << 17, True, 3)])
def test_the_timer_guards_each_executables_first_launch(captured, device, monkeypatch, room, count, parts):
    guarded = []

    @contextlib.contextmanager
    def around_first_launch(_, make_a_copy):
        earlier = len(device.ran)
        make_a_copy()
        yield
        guarded.append(device.ran[earlier:])

    monkeypatch.setattr(Timer, "around_first_launch", around_first_launch)
    profile = (step := Step(room)).replayed(captured(step), [5, 6], count=count)
    assert [(each[0], len(each) > 1) for each in guarded] == [("Memcpy DtoD", True)] * parts
    assert (profile.launches["graph"].sum(), "Memcpy DtoD" in set(profile.launches["kernel"])) == (10, False)

    guarded.clear()
    with ts.profile(), device.capture(graph := torch.cuda.CUDAGraph(keep_graph=True)):
        device.enqueue("gemm")
    with ts.profile():
        for step in (graph.replay, graph.replay, graph.instantiate, graph.replay):
            step()
    assert guarded == [["Memcpy DtoD", "gemm"]] * 2


def test_a_large_graph_is_paused_only_so_often(captured, monkeypatch):
    monkeypatch.setattr("tritonscope.capture.collectors.replay._MOST_PAUSES_TIMES_NODES", 5)
    rows = sums((step := Step(room=1 << 17)).replayed(captured(step), [5]))
    assert rows["bytes_loaded"].iloc[0] == loaded([5])[0]
    assert "too large to be paused" in rows["note"].iloc[1]


def test_the_notes_keep_nothing_alive_through_a_heuristic_or_a_stand_in_for_a_pointer(captured):
    def made():
        model = types.SimpleNamespace(block=64, values=torch.ones(1024), length=ints(4), out=torch.zeros(4))
        kernel = triton.heuristics({"BLOCK": lambda _: model.block})(fresh(cases.ragged_sums))
        pointer = types.SimpleNamespace(data_ptr=model.out.data_ptr, dtype=model.out.dtype, owner=model)
        model.graph = captured(lambda: kernel[(1,)](model.values, model.length, pointer))
        return weakref.ref(model.graph)

    graph = made()
    gc.collect()
    assert graph() is None


@pytest.mark.no_gpu
@pytest.mark.parametrize("end", ["reset", "deleted", "unwatched"])
def test_our_clone_goes_with_the_graph_even_inside_a_profile(captured, device, end):
    graphs, driver = [captured(step := Step())], device.graph_driver
    own = set(driver.executables)
    step.replayed(graphs[0], [5])
    assert (set(driver.executables), len(driver.graphs)) == (own, 1)
    with ts.profile() as profile:
        graphs[0].replay()
        {"reset": graphs[0].reset, "deleted": graphs.clear, "unwatched": lambda: ts.watch_graphs(False)}[
            end
        ]()
        gc.collect()
        assert bool(driver.graphs) == (end == "unwatched")
    assert sums(profile)["bytes_loaded"].tolist() == loaded([5])
    ts.watch_graphs(False)
    assert (set(driver.executables) - own, driver.graphs) == (set(), {})


@pytest.mark.no_gpu
@pytest.mark.parametrize(
    ("predecessors", "lone"),
    [
        ([[], [0], [1]], [0, 1, 2]),
        ([[], [0], [0], [1, 2], [3]], [0, 3, 4]),
        ([[], [], [0, 1]], [2]),
        ([[], [0], [1], [0]], [0]),
        ([[], [0], [1], [0, 2]], [0, 1, 2, 3]),
    ],
)
def test_a_pause_is_allowed_only_where_it_changes_no_order(device, predecessors, lone):
    driver, nodes = device.graph_driver, []
    graph = driver.new_graph()
    for earlier in predecessors:
        nodes.append(driver.add(graph, [nodes[each] for each in earlier], None))
    assert list(filter(GraphClone(graph).can_pause_before, range(len(nodes)))) == lone


def test_a_copy_node_is_laid_out_as_the_drivers_header_has_it():
    fields = [name for name, _ in CUDA_MEMCPY3D._fields_ if "Reserved" not in name]
    claims = [f"offsetof(CUDA_MEMCPY3D, {name}) == {getattr(CUDA_MEMCPY3D, name).offset}" for name in fields]
    claims += [f"sizeof(CUDA_MEMCPY3D) == {ctypes.sizeof(CUDA_MEMCPY3D)}", "sizeof(CUgraphEdgeData) == 8"]
    assert false_claims(TRITONS, ["cstddef", "cuda.h"], claims) == []
