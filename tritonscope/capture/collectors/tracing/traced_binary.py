"""All of a trace that needs no device: a binary's tracing twin, its compiles, and the names of its scopes."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tritonscope.capture.launch.sources import relocation
from tritonscope.compat import compiler
from tritonscope.compat.proton import Lowering
from tritonscope.compat.runtime import Grid
from tritonscope.errors import Unsupported, reason
from tritonscope.ir.tracing import tracing_twin
from tritonscope.ir.tracing.authors import AUTHOR, changed_schedule
from tritonscope.ir.tracing.kinds import SPECIALISE
from tritonscope.ir.tracing.marker import PHASE
from tritonscope.ir.tracing.records import ANCHOR
from tritonscope.ir.tracing.sampling import on_sample
from tritonscope.model.counts import line_columns
from tritonscope.trace import rate
from tritonscope.trace.boundaries import shorten_by_a_record, with_unrecorded
from tritonscope.trace.decode import Decoded, decode
from tritonscope.trace.mode import Mode
from tritonscope.trace.sizing import BufferPlan
from tritonscope.trace.slots import Slots, slot_bytes

_RECORD_CYCLES = {"cuda": 7, "hip": 36}  # What Proton's `time_shift` takes a record to cost.


@dataclass(frozen=True)
class Runnable:
    """What to launch for a plan, and on which grid."""

    plan: BufferPlan
    grid: Grid
    traced: Any
    untraced: Any
    """The same programs with no records. None if that would print a second time."""


class TracedBinary:
    """Holds a binary's tracing twin at one level and mode, and compiles it for each buffer. It is cached."""

    def __init__(self, kernel: Any, level: str, mode: Mode) -> None:
        if kernel.metadata.num_ctas > 1:
            raise Unsupported("kernels with num_ctas > 1 cannot be traced")
        if kernel.metadata.profile_scratch_size:
            raise Unsupported("it is already instrumented")
        self._plain = compiler.final_ttgir(kernel)
        if mode.shared is None and not compiler.has_global_buffers(kernel):
            mode = replace(mode, shared=True)
        elif mode.shared is None and SPECIALISE in self._plain:
            mode = replace(mode, shared=False)  # Its warps wait on what is in shared memory.
        self.kernel, self.mode = kernel, mode
        self._shares_boundaries = "share_boundaries" in mode.optimizations
        self.notes: list[str] = []
        self._scoped = self._with_authors_scopes(level)
        self.twin = tracing_twin(self._scoped or self._plain, level, share_boundaries=self._shares_boundaries)
        self.notes += self.twin.notes
        self.changed_schedule = bool(self._scoped and changed_schedule(self._plain, self._scoped))

    def compile(self, plan: BufferPlan, grid: Grid) -> Runnable:
        kernel, buffer, ttgir = self.kernel, plan.buffer, self.twin.ttgir
        warps = () if len(buffer.warps) == kernel.metadata.num_warps else buffer.warps
        lowering = Lowering(buffer.shared, buffer.size, warps, tuple(sorted(self.mode.optimizations)))
        untraced = None if self.twin.prints else kernel
        if not plan.sample.is_whole:
            if untraced:
                plain = on_sample(self._plain, grid, plan.sample)
                untraced = compiler.compile_tracing_twin(kernel, plain, lowering)
            ttgir, grid = on_sample(ttgir, grid, plan.sample), (plan.sample.size, 1, 1)
        traced = compiler.compile_tracing_twin(kernel, ttgir, lowering, scoped=bool(self._scoped))
        if traced.metadata.profile_scratch_size != slot_bytes(kernel.metadata.num_warps, buffer.size):
            raise Unsupported("this Triton did not give the twin the buffer that it asked for")
        # With the author's scopes, descriptors may be laid out differently, and the twin's metadata says how.
        for name in ("num_warps",) if self._scoped else ("num_warps", "tensordesc_meta"):
            if getattr(traced.metadata, name, None) != getattr(kernel.metadata, name, None):
                raise Unsupported(f"its twin came out with another {name}")
        return Runnable(plan, grid, traced, untraced)

    def tables(
        self, words: NDArray[np.uint32], plan: BufferPlan, top_ghz: float
    ) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
        """Gives the scopes and the warps of a filled buffer, and notes on them."""
        metadata = self.kernel.metadata
        cost, shifts = _RECORD_CYCLES[metadata.target.backend], "time_shift" in self.mode.optimizations
        slots = Slots(words, metadata.num_warps, plan.buffer.warps)
        calibrate = functools.partial(rate.of_our_twin, top_ghz=top_ghz)
        decoded = decode(slots, calibrate, cost if shifts else 0, with_gaps=self._shares_boundaries)
        scopes, warps = self._named(decoded), decoded.warps
        if self._shares_boundaries and not shifts:
            shorten_by_a_record(scopes, ~scopes["kind"].isin((PHASE, AUTHOR)).to_numpy(), cost)
        warps["role"] = warps["warp"].map(self.twin.roles)
        for table in (scopes, warps):
            table["program"] = plan.sample.programs(table["program"].to_numpy())

        notes = (
            []
            if decoded.rate.source
            else [f"the trace's times assume the device's top clock, {top_ghz:.2f} GHz"]
        )
        if dropped := int(warps["dropped_records"].sum()):
            notes.append(
                f"the trace buffer overflowed: the oldest {dropped:,} records are lost (see `warps`), "
                "so its totals are partial"
            )
        return scopes, warps, notes

    def _with_authors_scopes(self, level: str) -> str | None:
        try:
            scoped = compiler.scoped_ttgir(self.kernel)
            # Partitions that the compiler made around ops that it does not know might wait for ever.
            if scoped and SPECIALISE in scoped + self._plain and changed_schedule(self._plain, scoped):
                raise Unsupported("they change how its warps are specialised")
            return scoped
        except Exception as error:
            why = f"it does not compile from source with Proton's scopes on ({reason(error)})"
            if level == "scopes":
                raise Unsupported(why) from error
            self.notes.append(f"any scopes of its own are left out: {why}")
            return None

    def _named(self, decoded: Decoded) -> pd.DataFrame:
        scopes, recorded = decoded.scopes, self.twin.scopes
        unrecorded = [scope.then for scope in recorded if scope.then]
        if self._shares_boundaries:
            has_follower = np.array([scope.then is not None for scope in recorded])
            followers = np.where(has_follower, len(recorded) + np.cumsum(has_follower) - 1, -1)
            gaps = scopes.pop("gap_cycles").to_numpy()
            scopes = with_unrecorded(scopes, gaps, followers, decoded.rate.ghz)

        known = [*recorded, *unrecorded]
        moved = relocation(self.kernel, [scope.source for scope in known if scope.source])
        legend = pd.DataFrame(
            [
                (each.name, each.kind, each.depth, *line_columns(each.source and moved[each.source]))
                for each in known
            ],
            columns=["scope", "kind", "depth", "file", "line", "source"],
        ).astype({**dict.fromkeys(("scope", "kind", "file", "source"), "category"), "line": "Int32"})
        legend["lines"] = pd.Categorical([",".join(map(str, sorted(each.lines))) or None for each in known])
        names = legend.take(scopes.pop("id").to_numpy()).reset_index(drop=True)
        table = pd.concat([scopes.drop(columns="depth"), names], axis=1)
        return (
            table[table["kind"] != ANCHOR].reset_index(drop=True) if ANCHOR in set(legend["kind"]) else table
        )


@functools.lru_cache(compiler.KERNELS_KEPT)
def traced_binary(kernel: Any, level: str, mode: Mode) -> TracedBinary:
    return TracedBinary(kernel, level, mode)
