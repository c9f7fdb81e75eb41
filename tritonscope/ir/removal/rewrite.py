"""Takes ops out of a kernel, and keeps both what fed them and what they fed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from tritonscope.errors import Unsupported
from tritonscope.ir import types
from tritonscope.ir.builder import Builder
from tritonscope.ir.nodes import Op, Value
from tritonscope.ir.removal import ops
from tritonscope.ir.removal.flow import Flow, closure
from tritonscope.ir.removal.staging import pipelines_into_registers
from tritonscope.ir.removal.stand_ins import StandIns, retyped
from tritonscope.model.experiments import WorkKind

# The result of these is like one of their operands in size and sign, so that operand can stand in for it.
_MILD = (WorkKind.MATH, WorkKind.MASK, WorkKind.DIVISION, None)


def require_removable(flow: Flow, op: Op) -> None:
    """Raises `Unsupported` if something would wait for ever without this op, or compute on nothing."""
    if op.name in ops.DOTS - ops.REGISTER_DOTS:
        raise Unsupported("other warps wait for the barrier that it signals")
    if op.name in ops.LOADS - {ops.LOAD, ops.COPY}:
        raise Unsupported("a barrier waits for its bytes")
    if op.name == ops.COPY and any(each.name != "scf.for" for each in flow.loops(op)[:1]):
        raise Unsupported("it fills shared memory in a while loop")


class Rewrite:
    """One removal, from one parsed kernel, which `apply` changes in place."""

    def __init__(
        self,
        flow: Flow,
        work: Mapping[Op, WorkKind],
        removed: Collection[Op],
        protected: Collection[Op],
        location: str,
    ) -> None:
        """`work` has every op that does any. What stands in for the `removed` ones gets this location."""
        self._flow, self._work, self._protected, self._location = flow, work, protected, location
        self._threads = flow.most_threads()
        whole = {op for op in removed if op.name != ops.COPY} | set(pipelines_into_registers(flow, removed))
        self._copies = [op for op in flow.ops if op in removed and op.name == ops.COPY]
        self._removed = {op: None for op in flow.ops if op in whole}
        self._moved: set[Op] = set()
        self._bypassed: set[Op | None] = set()
        self._before: defaultdict[Op, list[Op]] = defaultdict(list)
        self._replacements: dict[Value, Value] = {}
        self._data = flow.downstream(each for op in work for each in op.results)
        self._used: set[Value] = set()

    def apply(self) -> None:
        flow = self._flow
        cut_short = [op for op in self._copies if op not in self._removed and flow.loops(op)]
        for copy in self._copies:
            if copy in self._removed or copy in cut_short:
                self._forget_token(copy)
        for op in self._removed:
            self._bypass_registers(op)
        stay = [op for op in flow.ops if op not in self._removed and not self._may_vanish(op)]
        self._use(each for op in stay for each in flow.own_operands(op))
        self._stand_in_for_what_is_used()
        for op in reversed(self._removed):
            self._keep_inputs(op)
        self._stand_in_for_what_is_used()
        guarded = {op: self._in_first_pass_only(op) for op in cut_short}
        unused = {op for op in flow.ops if self._may_vanish(op) and self._used.isdisjoint(op.results)}
        self._cut_loose({each for op in (*self._removed, *unused) for each in op.results} - self._used)

        def rewritten(op: Op) -> list[Op]:
            is_gone = op in self._removed or op in unused or op in self._moved
            return [*self._before.get(op, ()), *([] if is_gone else guarded.get(op, [op]))]

        flow.kernel.replace_ops(rewritten)
        flow.kernel.replace_uses(self._replacements)

    def _may_vanish(self, op: Op) -> bool:
        """Tells whether an op only indexes, reshapes or stages a value, and so may go with its last user."""
        is_staging = op.name == ops.LOCAL_LOAD or (op.name == ops.LOCAL_ALLOC and bool(op.operands))
        return op not in self._work and (ops.is_pure(op) or is_staging or ops.is_view(op))

    def _use(self, values: Iterable[Value]) -> None:
        def inputs(value: Value) -> list[Value]:
            is_cut = value in self._used or self._flow.definition.get(value) in self._removed
            return [] if is_cut else self._flow.inputs(value)

        self._used |= closure(values, inputs)

    def _stand_in_for_what_is_used(self) -> None:
        """Makes stand-ins until none is missing: each uses values that another removed op may have made."""
        results = [(op, each) for op in reversed(self._removed) for each in op.results]
        while wanted := [
            pair for pair in results if pair[1] in self._used and pair[1] not in self._replacements
        ]:
            self._replacements |= {result: self._stand_in(op, result) for op, result in wanted}

    def _stand_in(self, op: Op, result: Value) -> Value:
        build = self._builder(op)
        if op.name in ops.REGISTER_DOTS:
            value = self._accumulator(build, op)
        elif self._work.get(op) is WorkKind.MASK:
            value = min(op.operands[1:], key=self._is_masked_value)
            self._use([value])
        else:
            inputs, between = self._inputs(op)
            alike = [each for each in inputs if retyped(each.type, "i1") == retyped(result.type, "i1")]
            is_mild = all(self._work.get(each) in _MILD for each in between)
            self._use(alike)
            if not alike:
                value = build.made_up(result.type)
            elif (
                is_mild
                and [each.type for each in alike] == [result.type]
                and alike[0] in self._flow.definition
            ):
                value = alike[0]
            else:
                value = build.blend(alike, result.type)
        self._before[op] += build.ops
        return value

    def _accumulator(self, build: StandIns, dot: Op) -> Value:
        """Gives a dot's accumulator as its result, with noise for a constant that the compiler could fold."""
        flow, accumulator = self._flow, dot.operands[2]
        if self._is_constant(accumulator):
            return build.made_up(accumulator.type)
        carried = closure([accumulator], lambda each: flow.inputs(each) if flow.is_handed_over(each) else [])
        for each in flow.handovers:
            first = each.op.operands[each.position]
            may_vary = self._is_constant(first) and flow.definition[first] not in self._protected
            if each.op.name == "scf.for" and may_vary and carried.intersection(each.targets):
                start = self._builder(each.op)
                each.op.operands[each.position] = start.made_up(first.type)
                self._before[each.op] += start.ops
        self._use([accumulator])
        return accumulator

    def _inputs(self, op: Op) -> tuple[list[Value], list[Op]]:
        """Gives the data from which a removed op's results were made, and the ops that lie between."""
        inputs: list[Value] = []
        between, seen = [op], set()
        for each in between:
            for value in self._flow.own_operands(each):
                if value in seen:
                    continue
                seen.add(value)
                source = self._flow.definition.get(value)
                if source and self._goes_too(source, value, op):
                    between.append(source)
                elif value in self._data and types.is_number(value.type):
                    inputs.append(value)
        return inputs, between

    def _goes_too(self, source: Op, value: Value, op: Op) -> bool:
        if source in self._removed:
            # A value that the kernel still uses has a stand-in, and is an input like any other.
            return value not in self._used and source.name not in ops.REGISTER_DOTS
        if source.name == ops.LOCAL_LOAD and op.name not in ops.DOTS:
            return False
        return self._may_vanish(source) and (value not in self._used or source.name in ops.RESHAPING)

    def _keep_inputs(self, op: Op) -> None:
        flow = self._flow
        for value in self._inputs(op)[0]:
            source = flow.definition.get(value)
            if value not in self._used and source not in self._removed and source not in self._bypassed:
                # In the value's own block, so that a value from before a loop is not kept again in each pass.
                place = next(each for each in (op, *flow.ancestors(op)) if self._sees_once(each, value))
                build = self._builder(place)
                build.keep(value)
                self._before[place] += build.ops
                self._use([value])

    def _sees_once(self, op: Op, value: Value) -> bool:
        flow = self._flow
        return flow.block[op] is flow.block[value] or flow.block[op] in flow.kernel.blocks

    def _cut_loose(self, gone: set[Value]) -> None:
        """Has loops carry poison, which the compiler drops, in place of values that nothing uses."""
        for each in self._flow.handovers:
            if (value := each.op.operands[each.position]) in gone:
                build = Builder(self._location)
                each.op.operands[each.position] = build.emit("ub.poison", [], value.type)
                self._before[each.op] += build.ops

    def _forget_token(self, copy: Op) -> None:
        for token in copy.results:
            for user in self._flow.users[token]:
                if user.name != "ttg.async_commit_group":
                    raise Unsupported("the kernel waits for this very copy")
                user.operands.remove(token)

    def _bypass_registers(self, op: Op) -> None:
        """Fills a dot's operand once, before the loop, if it passed through registers only for this op.

        Without the op, the compiler would have had the dot read the tile where it was copied to.
        """
        flow = self._flow
        users = [user for each in op.results for user in flow.users[each]]
        if [user.name for user in users] != [ops.LOCAL_ALLOC] or not (loops := flow.loops(users[0])):
            return
        buffer, result = users[0], users[0].operands[0]
        reads = [flow.definition.get(each) for each in self._inputs(op)[0] if each.type == result.type]
        if reads := [each for each in reads if each and each.name == ops.LOCAL_LOAD]:
            build = self._builder(loops[-1])
            buffer.operands[0] = build.made_up(result.type)
            self._before[loops[-1]] += [*build.ops, buffer]
            self._moved.add(buffer)
            self._bypassed.update(reads)

    def _in_first_pass_only(self, copy: Op) -> list[Op]:
        """Keeps a copy in its loop's first pass, which with the prologue fills each stage with real data."""
        loop, build, body = self._flow.loops(copy)[0], Builder(self._location), Builder()
        body.ops.append(copy)
        build.branch(build.compare("eq", loop.blocks[0].arguments[0], loop.operands[0]), body)
        return build.ops

    def _builder(self, op: Op) -> StandIns:
        return StandIns(self._location, self._threads, next(iter(self._flow.loops(op)), None))

    def _is_constant(self, value: Value) -> bool:
        return (op := self._flow.definition.get(value)) is not None and op.name == ops.CONSTANT

    def _is_masked_value(self, value: Value) -> tuple[bool, bool]:
        """Orders the arms of a mask's select: data first, then a zero, and then a constant such as -inf."""
        is_constant = self._is_constant(value)
        return is_constant, is_constant and "<0.000000e+00>" not in self._flow.definition[value].properties[
            "value"
        ]
