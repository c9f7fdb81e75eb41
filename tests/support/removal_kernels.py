"""Kernels for the tests of removals. The comment on a line is the name by which a test finds it."""

import linecache

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.language.extra import libdevice
from triton.tools.ragged_tma import load_ragged

from tests.support.corpus.gluon import async_load


def label(line):
    """Gives the comment at the end of a `SourceLine`."""
    return linecache.getline(*line).partition("  # ")[2].strip()


@triton.jit
def squash(x):
    return libdevice.tanh(x * 0.5)


@triton.jit
def of_every_kind(x, packed, out, total, seed, n):
    rows, columns = tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :]
    tile = tl.program_id(0) * 1024 + rows * 32 + columns
    values = tl.load(x + tile)  # values
    words = tl.load(packed + tile)  # words
    nibbles = ((words >> 4) ^ (words >> 8)) & 15  # unpack
    scales = nibbles.to(tl.float32)  # convert
    values = squash(values)  # helper
    values = values / (scales + 1)  # divide
    values = tl.where(rows + n >= columns, values, 0.0)  # mask
    values = (values.to(tl.float64) * 0.1 + 1).to(tl.float32)  # double
    noise = tl.rand(seed, tile)  # random
    values = tl.cumsum(values, 1)  # scan
    values = values * noise  # product
    sums = tl.sum(values, 1)  # sum
    tl.atomic_add(total + tl.arange(0, 32), sums)  # atomic
    tl.store(out + tl.program_id(0) * 1024 + rows + columns * 32, values)  # store


@triton.jit
def steered_by_data(x, bounds, picks, out, passes):
    lanes = tl.arange(0, 128)
    where = tl.load(picks + lanes)  # index
    where = (where ^ 5) % 128  # hash
    bound = tl.load(bounds + lanes)  # bound
    end = tl.max(tl.sqrt(bound)).to(tl.int32)  # end
    total = tl.zeros((128,), tl.float32)
    for _ in range(end):
        row = tl.load(x + where)  # gathered
        total += tl.exp(row + total)  # data
    tl.store(out + lanes, total)  # store


@triton.jit
def staged_picks(x, picks, out, passes):
    """Pipelining takes its indices through shared memory."""
    lanes = tl.arange(0, 128)
    total = tl.zeros((128,), tl.float32)
    for step in tl.range(passes, num_stages=4):
        where = tl.load(picks + step * 128 + lanes)  # index
        total += tl.load(x + where)  # gathered
    tl.store(out + lanes, total)  # store


@triton.jit
def scaled_product(a, b, bias, out, passes, scale):
    """`bias` is pipelined into registers, and `b` passes through them only to be scaled."""
    tile = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
    total = tl.zeros((64, 64), tl.float32)
    for step in tl.range(passes, num_stages=3):
        left = tl.load(a + step * 4096 + tile)  # left
        right = tl.load(b + step * 4096 + tile)
        right = (right / scale).to(tl.float16)  # scale
        total = tl.dot(left, right, total)
        total += tl.load(bias + step * 4096 + tile)  # bias
    tl.store(out + tile, total)  # store


@triton.jit
def sweep(x, passes):
    total = tl.zeros((128,), tl.float32)
    for step in range(passes):
        total += tl.load(x + step * 128 + tl.arange(0, 128))  # inner
    return total


@triton.jit
def with_a_loop_in_a_helper(x, out, passes):
    tl.store(out + tl.arange(0, 128), sweep(x, passes))  # outer


@triton.jit
def one_slow_line(x, out, BLOCK: tl.constexpr, SLOW: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + offsets)  # load
    values = values * 2  # cheap
    if SLOW:
        values = libdevice.lgamma(libdevice.tgamma(libdevice.erfcinv(tl.sigmoid(values))))  # slow
    tl.store(out + offsets, values)  # store


@triton.jit
def picks_rows(table, picks, out, WIDTH: tl.constexpr):
    """Each thread loads from 32 rows, which may lie anywhere in the table."""
    rows, columns = tl.program_id(0) * 128 + tl.arange(0, 128), tl.arange(0, WIDTH)
    values = tl.load(table + tl.load(picks + rows)[:, None] * WIDTH + columns)  # picked
    tl.store(out + rows[:, None] * WIDTH + columns, values)


@triton.jit
def ragged_rows(rows, out, first, count):
    tile = load_ragged(rows, first, count, [0, tl.program_id(0) * 64])
    tl.store(out + tl.arange(0, 128)[:, None] * 64 + tl.arange(0, 64), tile)


@triton.jit
def picks_a_descriptor(one, other, which, out):
    if tl.load(which) > 0:  # steers
        one = other
    out.store([0, 0], one.load([0, 0]))


@triton.jit
def bessel(orders, x, out):
    lanes = tl.arange(0, 128)
    order = tl.load(orders + lanes)  # steers
    tl.store(out + lanes, libdevice.jn(order, tl.load(x + lanes)))


@triton.jit
def steered_by_an_accumulator(a, b, table, out, passes):
    tile = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
    start = tl.zeros((64, 64), tl.float32)
    for step in range(passes):
        product = tl.dot(tl.load(a + tile + step * 4096), tl.load(b + tile), start)
        tl.store(out + tile + step * 4096, product + tl.load(table + tl.max(start, 1).to(tl.int32)[:, None]))
        start = start * 0.5 + step


@gluon.jit
def gathers_during_a_copy(x, picks, table, out):
    """The picks change their layout through shared memory, while a copy into `stage` is in flight."""
    WIDE: gl.constexpr = gl.BlockedLayout([4], [32], [4], [0])
    NARROW: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0])
    lanes = gl.arange(0, 512, layout=WIDE)
    stage = gl.allocate_shared_memory(gl.float32, [512], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    async_load(stage, x + lanes)
    async_copy.commit_group()
    gathered = gl.load(table + gl.convert_layout(gl.load(picks + lanes), NARROW))
    async_copy.wait_group(0)
    gl.store(out + lanes, stage.load(WIDE))  # staged
    gl.store(out + 512 + gl.arange(0, 512, layout=NARROW), gathered)
