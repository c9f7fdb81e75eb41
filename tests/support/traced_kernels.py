"""Kernels for the tracing tests, both those that compile them and those that run them."""

import torch
import triton
import triton.language as tl
import triton.profiler.language as pl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def scoped_sum(x, out, passes):
    offsets = tl.program_id(0) * 128 + tl.arange(0, 128)
    total = tl.zeros((128,), tl.float32)
    pl.enter_scope("all passes")
    for index in range(passes):
        with pl.scope("pass"):
            with pl.scope('the "fetch"'):
                values = tl.load(x + offsets + index % 2)
            total += values * values
    pl.exit_scope("all passes")
    with pl.scope("write"):
        tl.store(out + offsets, total)


@gluon.jit
def scoped_gluon(x, out):
    offsets = gl.arange(0, 128, gl.BlockedLayout([1], [32], [4], [0]))
    with pl.scope("copy"):
        with pl.scope("fetch"):
            values = gl.load(x + offsets)
        gl.store(out + offsets, values)


@triton.jit
def badly_scoped(x, passes):
    pl.exit_scope("never entered")
    for index in range(passes):
        pl.enter_scope("entered each pass")
        tl.store(x + index, 1.0)
    pl.exit_scope("entered each pass")
    pl.enter_scope("first")
    pl.enter_scope("overlapping")
    value = tl.load(x)
    pl.exit_scope("first")
    tl.store(x + 1, value)
    pl.exit_scope("overlapping")


@triton.jit
def scoped_early_return(x, limit):
    pl.enter_scope("to the end")
    if tl.program_id(0) >= limit:
        return
    with pl.scope("write"):
        tl.store(x + tl.program_id(0), 1.0)
    pl.exit_scope("to the end")


@triton.jit
def scoped_matmul(a, b, out, steps):
    tile = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    total = tl.zeros((64, 64), tl.float32)
    for step in range(steps):
        with pl.scope("fetch"):
            left, right = tl.load(a + step * 4096 + tile), tl.load(b + step * 4096 + tile)
        with pl.scope("multiply"):
            total = tl.dot(left, right, total)
    tl.store(out + tile, total)


@triton.jit
def repeat(x, out, passes):
    """Each pass has a load, math and a store."""
    offsets = tl.program_id(0) * 128 + tl.arange(0, 128)
    for _ in range(passes):
        tl.store(out + offsets, tl.load(x + offsets, volatile=True) * 2)


@triton.jit
def copy_again(x, out, passes):
    """Each pass has a load and a store, and then steps its pointers."""
    offsets = tl.program_id(0) * 128 + tl.arange(0, 128)
    for _ in range(passes):
        tl.store(out + offsets, tl.load(x + offsets, volatile=True))
        offsets += 1


@triton.jit
def every_other_pass(x, out, passes):
    """All of it is under a guard, and the work of its loop under another."""
    if tl.program_id(0) < 2:
        offsets = tl.program_id(0) * 128 + tl.arange(0, 128)
        total = tl.load(x + offsets)
        for index in range(passes):
            if index % 2 == 0:
                total += tl.load(x + offsets, volatile=True)
                tl.store(out + offsets, total)
        tl.store(out + offsets, total * 2)


@triton.jit
def flattened_matmul(a, b, out, n):
    """The compiler makes one loop of the two, with each tile's epilogue under an `if`."""
    across = n // 128
    for tile in tl.range(tl.program_id(0), across * across, tl.num_programs(0), flatten=True):
        with pl.scope("tile"):
            row, column = tile // across * 128, tile % across * 128
            total = tl.zeros((128, 128), tl.float32)
            for start in range(0, n, 64):
                total = tl.dot(a.load([row, start]), b.load([column, start]).T, total)
            out.store([row, column], total.to(tl.float16))


@triton.jit
def where_am_i(out):
    x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    program = x + tl.num_programs(0) * (y + tl.num_programs(1) * z)
    tl.store(out + program, program + tl.num_programs(2))


@triton.jit
def unrolled(x, passes, COPIES: tl.constexpr):
    for index in tl.static_range(COPIES):
        tl.store(x + index + 1, tl.load(x + index, volatile=True))
    for index in range(passes):
        tl.store(x + index, tl.load(x + index + 1, volatile=True) * 2)


@triton.jit
def persistent_matmul(a, b, out, n):
    """Square, with TMA, and with `b` transposed."""
    across = n // 128
    for tile in range(tl.program_id(0), across * across, tl.num_programs(0)):
        row, column = tile // across * 128, tile % across * 128
        total = tl.zeros((128, 128), tl.float32)
        for start in range(0, n, 64):
            total = tl.dot(a.load([row, start]), b.load([column, start]).T, total)
        out.store([row, column], total.to(tl.float16))


@triton.jit
def specialised_matmul(a, b, out, n):
    """The same on pointers, with a program for each tile. The compiler specialises its warps."""
    left = tl.make_tensor_descriptor(a, [n, n], [n, 1], [128, 64])
    right = tl.make_tensor_descriptor(b, [n, n], [n, 1], [128, 64])
    result = tl.make_tensor_descriptor(out, [n, n], [n, 1], [128, 128])
    row, column = tl.program_id(0) * 128, tl.program_id(1) * 128
    total = tl.zeros((128, 128), tl.float32)
    for start in tl.range(0, n, 64, warp_specialize=True):
        total = tl.dot(left.load([row, start]), right.load([column, start]).T, total)
    result.store([row, column], total.to(tl.float16))


@triton.jit
def scoped_specialised(a, b, out, n):
    left = tl.make_tensor_descriptor(a, [n, n], [n, 1], [128, 64])
    right = tl.make_tensor_descriptor(b, [n, n], [n, 1], [128, 64])
    total = tl.zeros((128, 128), tl.float32)
    for start in tl.range(0, n, 64, warp_specialize=True):
        with pl.scope("pass"):
            total = tl.dot(left.load([0, start]), right.load([0, start]).T, total)
    tl.make_tensor_descriptor(out, [n, n], [n, 1], [128, 128]).store([0, 0], total.to(tl.float16))


@gluon.jit
def _write(target, value):
    with pl.scope("write"):
        gl.store(target, value)


@gluon.jit
def two_writers(x):
    """What the worker captures is known only at run time, so it goes through shared memory."""
    value = gl.load(x)
    gl.warp_specialize([(_write, (x + 1, value)), (_write, (x + 2 + value.to(gl.int32), value))], [2], [24])


def matmul_arguments(n):
    a, b, out = (torch.randn(n, n, dtype=torch.float16) for _ in range(3))
    blocks = zip((a, b, out), ([128, 64], [128, 64], [128, 128]), strict=True)
    return *(TensorDescriptor.from_tensor(*each) for each in blocks), n
