"""A launch that reaches host or peer memory is not held against the device's own DRAM."""

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import tritonscope as ts
from tritonscope.capture.launch.far_memory import far_arguments

pytestmark = pytest.mark.gpu

SIZE = 1 << 20


@triton.jit
def scale(x, factor, out):
    offsets = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out + offsets, tl.load(x + offsets) * tl.load(factor))


def pinned(*shape):
    return torch.ones(*shape, device="cpu").pin_memory()


def test_pinned_memory_takes_the_floor_away_unless_it_is_only_a_scalar():
    near, one, out, far, far_one = torch.ones(SIZE), torch.ones(1), torch.zeros(SIZE), pinned(SIZE), pinned(1)
    with ts.profile() as profile:
        for args in [(near, one, out), (far, one, out), (near, one, far), (near, far_one, out)]:
            scale[(SIZE // 1024,)](*args)
    rows = profile.launches
    assert rows["bytes"].tolist() == [8 * SIZE + 32] * 4
    for column in ("floor_us", "roof_fraction", "bound", "from_cache"):
        assert rows[column].isna().tolist() == [False, True, True, False]
    assert "`x` is in host memory" in rows["note"][1]
    assert rows["gbps"].notna().all()
    assert sorted(profile.kernels["floor_us"].isna()) == [False, False, True, True]


def test_a_later_profile_has_the_same_counts_and_asks_again_where_a_tensor_is():
    one, out, rows = torch.ones(1), torch.zeros(SIZE), []
    for x in (torch.ones(SIZE), torch.ones(SIZE), pinned(SIZE), pinned(SIZE), torch.ones(SIZE)):
        with ts.profile() as profile:
            scale[(SIZE // 1024,)](x, one, out)
        rows.append((profile.launches["bytes"].item(), profile.launches["floor_us"].isna().item()))
    assert rows == [(8 * SIZE + 32, is_far) for is_far in (False, False, True, True, False)]


def test_far_memory_is_found_in_tuples_and_descriptors_and_on_another_device():
    near, far = torch.ones(64, 64), pinned(64, 64)
    arguments = {"pair": (near, far), "tiles": TensorDescriptor.from_tensor(far, [16, 16]), "n": 3}
    assert far_arguments(arguments, 0) == (("pair.1", "host", far.nbytes), ("tiles", "host", far.nbytes))
    assert far_arguments({"x": near}, 1) == (("x", "cuda:0", near.nbytes),)
