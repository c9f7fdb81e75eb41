"""`--explain` from end to end, on the device."""

import json
import subprocess
import sys

import pandas as pd
import pytest
import torch
import triton
import triton.language as tl

import tritonscope as ts
from tests.support import removal_kernels
from tests.support import traced_kernels as traced
from tests.support.corpus import CASES
from tritonscope.capture.collectors.experiments import collector
from tritonscope.capture.collectors.experiments.lab import Lab
from tritonscope.cli import main

pytestmark = pytest.mark.gpu
hopper = pytest.mark.skipif(
    torch.cuda.is_available() and torch.cuda.get_device_capability()[0] != 9, reason="needs sm_90"
)
AMPLE_S = 300  # Experiments end when they are done, and a busy host must not cut them short.


@pytest.fixture
def removals_only(monkeypatch):
    """The search for a config is slow, and has tests of its own."""
    monkeypatch.setattr(collector, "_EXPERIMENTERS", collector._EXPERIMENTERS[:1])


def explain(run):
    with ts.profile(explain=True, explain_s=AMPLE_S, operators=False) as profile:
        run()
    print(profile.experiments[["what", "line", "ratio", "note"]].to_string())  # It shows if the test fails.
    return profile


def timed_work(profile):
    return set(profile.experiments.dropna(subset=["ratio", "work"])["work"])


def one_slow_line(x, out, *, slow=True):
    removal_kernels.one_slow_line[(len(x) // 1024,)](x, out, BLOCK=1024, SLOW=slow)


@pytest.mark.timed
@pytest.mark.usefixtures("removals_only")
def test_the_summary_of_a_causal_attention_leads_with_its_mask(shell):
    shell.run_cell("q, k, v = torch.randn(3, 32, 4096, 128, dtype=torch.float16)").raise_error()
    shell.run_cell("%%tritonscope --explain --no-operators\nkernels.attention(q, k, v)").raise_error()
    profile = ts.last()
    (mask,) = profile.experiments.query("work == 'mask'").itertuples()
    (control,) = profile.experiments.query("work == 'control'").itertuples()
    assert "tl.where" in mask.source
    assert mask.ratio_high < 0.98 < control.ratio < 1.02
    assert f"Line {mask.line}, the mask, costs" in repr(profile)
    assert "Not worth fixing" in repr(profile)


@pytest.mark.timed
@pytest.mark.usefixtures("removals_only")
def test_a_removal_predicts_the_real_fix():
    x, out = torch.randn(2, 1 << 24)
    profile = explain(lambda: one_slow_line(x, out))
    fixed = ts.bench(
        {"slow": lambda: one_slow_line(x, out), "fixed": lambda: one_slow_line(x, out, slow=False)}
    )
    first = profile.experiments.dropna(subset=["line", "ratio"]).sort_values("ratio").iloc[0]
    assert first["source"].endswith("# slow")
    assert first["ratio"] == pytest.approx(fixed.table["ratio"].iloc[1], abs=0.05)
    finding = profile.findings.iloc[0]
    assert (finding["evidence"], finding["line"]) == ("measured", first["line"])
    assert finding["recoverable_us"] == pytest.approx((1 - first["ratio"]) * profile.kernels["total_us"][0])


@pytest.mark.usefixtures("removals_only")
def test_the_cell_runs_once_and_leaves_what_it_would_without_experiments():
    def cell():
        x, total = torch.randn(4, 32, 32), torch.zeros(32)
        removal_kernels.of_every_kind[(1,)](x, words, x, total, 7, 3)
        results.append((x, total, torch.rand(4)))

    def allocations():
        return torch.cuda.memory_stats()["allocation.all.allocated"]

    words, results, counts = torch.randint(1 << 20, (1024,), dtype=torch.int32), [], []
    for run in (cell, lambda: explain(cell)):
        torch.manual_seed(0)
        before = allocations()
        profile = run()
        counts.append(allocations() - before)
    torch.testing.assert_close(*results, rtol=0, atol=0)
    assert counts[0] == counts[1]
    assert profile.kernels.query("kernel == 'of_every_kind'")["calls"].tolist() == [1]
    assert timed_work(profile) >= {
        *("control", "all_memory", "all_math", "load", "integer", "function", "division", "mask"),
        *("float64", "reduction", "layout", "atomic", "store"),
    }


@pytest.mark.usefixtures("removals_only")
def test_an_autotuned_kernel_is_explained_in_the_config_that_won():
    configs = [triton.Config({"BLOCK": each}) for each in (256, 1024)]
    tuned, (x, out) = triton.autotune(configs, key=[])(removal_kernels.one_slow_line), torch.randn(2, 1 << 16)
    profile = explain(lambda: tuned[lambda meta: (len(x) // meta["BLOCK"],)](x, out, SLOW=True))
    (config,) = set(profile.experiments["config"])
    assert f"BLOCK={tuned.best_config.kwargs['BLOCK']}" in config
    assert timed_work(profile) >= {"control", "load", "function", "store"}


@pytest.mark.usefixtures("removals_only")
def test_a_gather_from_a_large_table_is_served_from_the_cache_with_no_fault():
    table, picks, out = (
        torch.ones(1 << 20, 128),
        torch.randint(1 << 20, (1 << 14,)),
        torch.zeros(1 << 14, 128),
    )
    profile = explain(lambda: removal_kernels.picks_rows[(128,)](table, picks, out, WIDTH=128))
    assert timed_work(profile) >= {"control", "load", "misses", "store"}
    assert out.eq(1).all()


@pytest.mark.usefixtures("removals_only")
def test_an_inductor_kernel_is_explained():
    x, compiled = torch.randn(256, 1024), torch.compile(lambda x: x.sin().sum(1))
    compiled(x)
    profile = explain(lambda: compiled(x))
    assert timed_work(profile) >= {"control", "load", "function", "reduction", "store"}
    assert profile.experiments["source"].str.contains("sin").any()


@hopper
@pytest.mark.usefixtures("removals_only")
def test_a_tma_kernel_is_explained():
    a, b, out, n = traced.matmul_arguments(512)
    profile = explain(lambda: traced.flattened_matmul[(4,)](a, b, out, n))
    assert timed_work(profile) >= {"control", "dot", "misses", "store"}
    torch.testing.assert_close(out.base, a.base @ b.base.T, atol=0.1, rtol=0.01)


@hopper
@pytest.mark.usefixtures("removals_only")
def test_a_kernel_whose_warps_the_compiler_specialised_is_explained():
    triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8))
    a, b, out = torch.ones(3, 256, 256, dtype=torch.float16)
    profile = explain(lambda: traced.specialised_matmul[(2, 2)](a, b, out, 256, num_stages=2))
    assert timed_work(profile) >= {"control", "dot", "misses", "store"}
    assert out.eq(256).all()


@hopper
def test_a_gluon_kernel_is_explained():
    profile = explain(CASES["gluon_warp_specialised_matmul"].make().run)
    assert timed_work(profile) >= {"control", "dot", "misses", "store"}


@pytest.mark.usefixtures("removals_only")
def test_a_benchmark_explains_its_candidates_and_a_saved_file_keeps_it(tmp_path):
    x, out = torch.randn(2, 1 << 18)
    timed = ts.bench(lambda: one_slow_line(x, out), explain=True, explain_s=AMPLE_S, budget_s=0.2)
    assert "costs do not add" in repr(timed)
    assert timed_work(timed) >= {"control", "function"}
    assert set(timed.experiments["kernel"]) == {"one_slow_line"}
    pd.testing.assert_frame_equal(ts.load(timed.save(tmp_path / "b")).experiments, timed.experiments)


def test_a_script_is_explained_from_the_command_line(tmp_path, capsys):
    script, saved = tmp_path / "job.py", str(tmp_path / "p.tscope")
    script.write_text(
        "import torch\nfrom tritonscope.gallery import kernels\nkernels.add(*torch.randn(2, 999).cuda())"
    )
    options = ["--explain", "--explain-seconds", str(AMPLE_S), "--no-operators", "--save", saved]
    command = [sys.executable, "-m", "tritonscope", "run", *options, script]
    assert "costs do not add" in subprocess.check_output(command, text=True, timeout=AMPLE_S)
    assert main(["report", saved, "--format", "json", "--table", "experiments"]) == 0
    rows = json.loads(capsys.readouterr().out)["experiments"]
    assert {row["kind"] for row in rows if row["ratio"]} == {"remove", "change"}


def test_ctrl_c_keeps_the_profile_and_the_experiments_that_ended(monkeypatch):
    def interrupted_in_the_search(lab, *args, **options):
        if lab.results:
            raise KeyboardInterrupt
        return compile_(lab, *args, **options)

    compile_, (x, out) = Lab.compile, torch.randn(2, 1 << 16)
    monkeypatch.setattr(Lab, "compile", interrupted_in_the_search)
    with pytest.warns(ts.TritonscopeWarning, match="interrupted"):
        profile = explain(lambda: one_slow_line(x, out))
    assert "control" in timed_work(profile)
    assert "interrupted" in repr(profile)
    with ts.profile() as later:
        one_slow_line(x, out)
    assert later.launches["duration_us"].gt(0).tolist() == [True]


@triton.jit
def printing(x):
    tl.device_print("x", tl.load(x))


@triton.jit
def through_a_table(table, out):
    tl.store(out, tl.load(tl.load(table).to(tl.pointer_type(tl.float32))))


def test_kernels_that_cannot_be_run_again_say_why():
    def cell():
        printing[(1,)](x, num_warps=1)
        through_a_table[(1,)](table, out)

    x, out = torch.ones(2, 1)
    table = torch.tensor([x.data_ptr()])
    profile = explain(cell)
    notes = profile.experiments.groupby("kernel", observed=True)["note"].first()
    assert "it prints" in notes["printing"]
    assert "pointers that are not arguments" in notes["through_a_table"]
    assert profile.experiments["ratio"].isna().all()
    assert "Not explained: printing" in repr(profile)
