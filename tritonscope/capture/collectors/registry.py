"""The collectors that a profile's options ask for."""

from __future__ import annotations

from tritonscope.capture.collectors.base import Collector, Context
from tritonscope.capture.collectors.counting.collector import CountCollector
from tritonscope.capture.collectors.operators.collector import OperatorCollector


def start_collectors(context: Context) -> list[Collector]:
    """Counting comes first and is always there, since it tells the others whether a rerun is safe.

    Those that are off by default are imported when they are asked for, which keeps the first start short.
    """
    options, counting = context.options, CountCollector(context)
    collectors: list[Collector] = [counting]
    if options.trace:
        from tritonscope.capture.collectors.tracing.collector import TraceCollector

        collectors.append(TraceCollector(context, counting))
    if options.explain_s or options.counters is not None:
        from tritonscope.capture.collectors.counters.collector import CounterCollector
        from tritonscope.capture.collectors.experiments.collector import ExperimentCollector
        from tritonscope.capture.collectors.keeping import Keeper

        collectors.append(keeper := Keeper(context, counting))
        if options.counters is not None:
            collectors.append(CounterCollector(context, keeper))
        if options.explain_s:
            collectors.append(ExperimentCollector(context, keeper, options.explain_s))
    if options.operators:
        collectors.append(OperatorCollector(context))
    return collectors
