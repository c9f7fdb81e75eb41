"""Short names for the rows of `kernels`."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from tritonscope import units

_NAMESPACE = re.compile(r"(?:\(anonymous namespace\)|\b\w+)::")
_FUSED, _ENDING = re.compile(r"^triton_[a-z]+_fused_+"), re.compile(r"_[A-Za-z0-9]{1,4}\Z")
_MOST_DIFFERENCES, _WIDTH = 2, 30


def names(kernels: pd.DataFrame, width: int) -> list[tuple[str, str]]:
    """Each row's label, and what sets it apart from the other rows that have that label."""
    rows = kernels[["label", "origin", "config", "signature"]].to_dict("records")
    labels = [_label(row, width) for row in rows]
    namesakes = defaultdict(list)
    for position, label in enumerate(labels):
        namesakes[label].append(position)
    differences: dict[int, str] = {}
    for positions in namesakes.values():
        differences |= dict(zip(positions, _differences([rows[each] for each in positions]), strict=True))
    return [(label, differences[position]) for position, label in enumerate(labels)]


def _label(row: Mapping[Any, Any], width: int) -> str:
    """Generated names start alike, and end in what tells them apart."""
    label = str(row["label"])[:1000]
    if row["origin"] == "library":
        label = _NAMESPACE.sub("", label)
    if len(label) <= width:
        return units.shorten(label, width)
    label = _FUSED.sub("…", label)
    ending = found[0] if len(label) > width and (found := _ENDING.search(label)) else ""
    return units.shorten(label, width - len(ending)) + ending


def _differences(rows: Sequence[Mapping[Any, Any]]) -> list[str]:
    """The first few settings or arguments that each tell more of the rows apart."""
    settings = [_settings(row) for row in rows]
    shown: list[tuple[str, ...]] = [()] * len(rows)
    for key in dict.fromkeys(key for each in settings for key in each):
        longer = [(*so_far, each.get(key, "")) for so_far, each in zip(shown, settings, strict=True)]
        if len(set(longer)) > len(set(shown)) and len(longer[0]) <= _MOST_DIFFERENCES:
            shown = longer
    return [units.shorten(" ".join(each).strip(), _WIDTH) for each in shown]


def _settings(row: Mapping[Any, Any]) -> dict[str, str]:
    """A tensor's strides come last, since its shape mostly decides them."""
    config, signature = (row[key] if isinstance(row[key], str) else "" for key in ("config", "signature"))
    arguments = [each.partition(":") for each in signature.split()]
    texts = [*(shape for shape, _, _ in arguments), *config.split(", ")]
    return {
        **{text.partition("=")[0]: text for text in texts},
        **{f"{i}": f"{shape.partition('=')[0]}:{strides}" for i, (shape, _, strides) in enumerate(arguments)},
    }
