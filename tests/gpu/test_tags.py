"""Work finds its launch and its operator in both ways of tagging it."""

import subprocess
import sys
from pathlib import Path

import pytest

import tritonscope as ts

pytestmark = pytest.mark.gpu

BEFORE_AND_AFTER_TORCHS_PROFILER = """
import sys, torch, tritonscope as ts
from tests.support import cases
from tritonscope.capture.cupti.tagging import Tagging
by_callback = Tagging._by_callback
Tagging._by_callback = lambda *args: (print("by callback"), by_callback(*args))
torch.set_default_device("cuda")
net = torch.nn.Sequential(torch.nn.Conv2d(8, 8, 3), torch.nn.Flatten(), torch.nn.Linear(288, 64))
x, out, values, lengths = torch.randn(4, 8, 8, 8), torch.zeros(2), torch.ones(2, 1024), cases.ints(5, 9)
def work():
    net.zero_grad()
    net(x).sort().values.sum().backward()
    torch.fft.rfft(x).abs().clone().cpu().cuda()
    for _ in range(3):
        cases.ragged_sums[(2,)](values, lengths, out, BLOCK=64)
work()
def torchs():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as theirs:
        work()
    print("torch saw", sum(each.name == "ragged_sums" for each in theirs.events()))
def ours(path):
    with ts.profile() as profile:
        work()
    profile.save(path)
ours(sys.argv[1])
with ts.profile():
    torchs()
ours(sys.argv[2])
torchs()
"""


def test_rows_are_the_same_once_torchs_profiler_has_taken_the_callback(tmp_path):
    paths = [tmp_path / "before.tscope", tmp_path / "after.tscope"]
    command = [sys.executable, "-W", "ignore", "-c", BEFORE_AND_AFTER_TORCHS_PROFILER, *paths]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True, timeout=120)
    assert printed.splitlines() == ["by callback", "by callback", "torch saw 3", "torch saw 3"]

    columns = ["kernel", "origin", "operator", "module", "phase", "bytes"]
    before, after = (ts.load(path).launches[columns] for path in paths)
    assert before.to_dict("records") == after.to_dict("records")
    is_tritons = before["origin"] == "triton"
    assert before["bytes"][is_tritons].notna().tolist() == [True] * 3
    assert before["operator"][~is_tritons].notna().all()
    assert set(before["phase"]) == {"forward", "backward"}
