"""What the timers have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pandas as pd

NUMBERS = (
    *("start", "end", "tag", "device", "stream", "graph", "bytes"),
    *("grid_x", "grid_y", "grid_z", "threads", "registers", "shared"),
)


class Timer(ABC):
    """Records from its construction until `stop`. Construction raises where it cannot be used."""

    name: str
    push: Callable[[int], Any]
    """Tags the work that this thread enqueues, until `pop`."""
    pop: Callable[[], Any]

    def run(self, tag: int, symbol: str, stream: int, enqueue: Callable[..., None], *args: Any) -> None:
        try:
            self.push(tag)
            enqueue(*args)
        finally:
            self.pop()

    @contextmanager
    def around_first_launch(self, make_a_copy: Callable[[], None]) -> Iterator[None]:
        """Surrounds what may be the first launch of a graph's executable. The copy is small, and no row."""
        yield

    @abstractmethod
    def stop(self) -> tuple[pd.DataFrame, list[str]]:
        """Stops the timer, and gives its records and notes for the profile.

        An activity has a `name` and the `NUMBERS`. Times are nanoseconds since 1970, and a copy has 0
        `threads`. `tag` is 0 for none, `graph` is 0 outside a graph, and any other number may be missing.
        """


def activity_table(rows: Sequence[dict[str, Any]]) -> pd.DataFrame:
    # As objects, since a float would round the times.
    table = pd.DataFrame(rows, columns=["name", *NUMBERS], dtype=object)
    return table.astype({"name": "category", **dict.fromkeys(NUMBERS, "Int64"), "tag": "int64"})
