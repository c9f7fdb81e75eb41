"""Joins what the hooks saw to what the timer recorded.

A million launches have few different rows. So each is described once, and a launch is only the number of its
description, with when and where it ran.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tritonscope.model import schema
from tritonscope.model.declared import NOTHING_DECLARED
from tritonscope.model.frames import Record
from tritonscope.model.notes import Code, Note, not_counted, note_columns
from tritonscope.model.recording import Build, Launch, Recording
from tritonscope.model.tags import Owner
from tritonscope.tabulate.graphs import match_replays
from tritonscope.tabulate.hooked import BY_EVENTS, describe_hooked, noted
from tritonscope.tabulate.others import describe_others

_NO_RECORD = Note(Code.NO_TIME, "the timer has no record of it, so it has no time")
_NEVER_RAN = Note(
    Code.NO_TIME,
    "the timer has no record of it, so it never ran (Triton skips a grid whose size overflows 32 bits)",
)
_MISSED = not_counted("it was launched as the profile started or ended, or past Triton's launcher")
_OTHER, _OURS = -1, -2
# `ctas` is how many blocks the device ran.
_DESCRIPTION = {**schema.LAUNCHES, **dict.fromkeys(("launch", "ctas", "threads"), schema.COUNT)}


def join(
    recording: Recording, entries: Mapping[Launch, int], builds: Sequence[Build]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Gives the descriptions, and the launches in order of start.

    A launch has the number of its `description`, and the `entry` whose counts and trace are its own, or -1.
    One that has no record comes last, untimed.
    """
    launches, activities = list(entries), recording.activities
    seen = np.fromiter(map(entries.__getitem__, recording.launches), np.int32, len(recording.launches))
    if activities is None:
        called = {"call_id": ids} if len(ids := recording.operators.launched) else {}
        hooked, of_entry = describe_hooked(launches, builds, {})
        runs = pd.DataFrame({"description": of_entry[seen], "entry": seen, **called})
        return schema.from_rows(hooked, _DESCRIPTION), runs

    runs = _when_and_where(activities)
    hooked, of_entry = describe_hooked(launches, builds, _probe_us(launches, activities, runs["duration_us"]))
    entry = _entry_of_each(entries, activities, recording)
    is_hooked, is_other = entry >= 0, entry == _OTHER
    descriptions, described = list(hooked), np.zeros(len(entry), np.int32)

    def add(rows: Sequence[Record]) -> int:
        descriptions.extend(rows)
        return len(descriptions) - len(rows)

    described[is_hooked] = of_entry[entry[is_hooked]]
    if "by_events" in activities:
        described[is_hooked & activities["by_events"].eq(True).to_numpy(bool)] += add(
            noted(hooked, BY_EVENTS)
        )
    others, among_them = describe_others(activities[is_other], recording.replays, recording.operators)
    described[is_other] = add(_with_tritons_names(others, launches)) + among_them

    runs = runs.assign(description=described, entry=entry).sort_values("start", kind="stable")
    if recording.replays_held_us:
        runs = _without_guards(runs, activities["tag"].reindex(runs.index), recording)
    is_ours = runs["entry"] == _OURS
    runs["after_ours"] = is_ours.groupby(runs["device"]).shift(fill_value=False) if is_ours.any() else False
    runs = runs[~is_ours.to_numpy()].copy(deep=False)
    runs["start_us"] = (runs["start"] - runs["start"].min()).astype(schema.REAL) / 1e3

    lost = _with_no_record(seen, np.bincount(entry[is_hooked], minlength=len(launches)))
    if len(lost):
        never_ran = recording.has_every_record
        rows, places = _never_run(launches, builds) if never_ran else (noted(hooked, _NO_RECORD), of_entry)
        untimed = {
            "description": add(rows) + places[lost],
            "entry": _OTHER if never_ran else lost,
            "device": pd.array([each.call.device for each in launches], schema.COUNT)[lost],
            "after_ours": False,
        }
        runs = pd.concat([runs, pd.DataFrame(untimed)])
    return schema.from_rows(descriptions, _DESCRIPTION), runs.drop(columns="start").reset_index(drop=True)


def _without_guards(runs: pd.DataFrame, tags: pd.Series, recording: Recording) -> pd.DataFrame:
    """Drops the guard's copies, and gives each replay's first record the time for which we held it up."""
    held_us = tags.map(dict(recording.replays_held_us)).mask(tags.duplicated())
    return runs.assign(held_us=held_us)[~tags.isin(recording.tags.of(Owner.GUARD))].copy(deep=False)


def _never_run(launches: Sequence[Launch], builds: Sequence[Build]) -> tuple[list[Record], NDArray[np.int32]]:
    """Describes launches that did no work, and so have neither counts nor a trace."""
    bare = [Launch(each.call, NOTHING_DECLARED, caller=each.caller, notes=[_NEVER_RAN]) for each in launches]
    return describe_hooked(bare, builds, {})


def _with_tritons_names(others: Sequence[Record], launches: Sequence[Launch]) -> list[Record]:
    """Corrects the rows that have the name of a Triton kernel, though no hook saw them."""
    symbols = {each.call.symbol for each in launches}
    corrected = {"origin": "triton", **note_columns([_MISSED])}
    return [
        row | corrected if row["kernel"] in symbols and row["note_codes"] == Code.NOT_TRITON.value else row
        for row in others
    ]


def _when_and_where(activities: pd.DataFrame) -> pd.DataFrame:
    start, end = activities["start"], activities["end"]
    finished = (start > 0) & (end >= start)
    return (
        activities.filter(["device", "stream", "call_id"])
        .astype(schema.COUNT)
        .assign(
            start=start.astype(schema.COUNT).where(finished),
            duration_us=((end - start).astype(schema.REAL) / 1e3).where(finished),
        )
    )


def _entry_of_each(
    entries: Mapping[Launch, int], activities: pd.DataFrame, recording: Recording
) -> NDArray[np.int32]:
    """Gives each activity the entry of its launch, or else `_OTHER` or `_OURS`."""
    tags, names = activities["tag"], activities["name"].cat
    entry = pd.Index([launch.tag for launch in entries], dtype="int64").get_indexer(pd.Index(tags))
    # What a user's own launch hook enqueues carries the launch's tag, but not its name.
    symbols = names.categories.get_indexer(pd.Index([each.call.symbol for each in entries], dtype=object))
    is_hooked = entry >= 0
    is_hooked[is_hooked] = symbols[entry[is_hooked]] == names.codes.to_numpy()[is_hooked]
    entry = np.where(is_hooked, entry, match_replays(activities, recording.replays, entries))
    is_ours = tags.isin([*recording.tags.of(Owner.OURS), *recording.tags.of(Owner.GUARD)])
    return np.where(is_ours, _OURS, entry).astype(np.int32)


def _probe_us(launches: Sequence[Launch], activities: pd.DataFrame, durations: pd.Series) -> dict[Any, float]:
    if not (traces := [each.trace for each in launches if each.trace]):
        return {}
    probes = activities["tag"].isin([tag for each in traces for tag in (each.traced_tag, each.untraced_tag)])
    kernels = probes & activities["threads"].ne(0).fillna(True)
    return durations[kernels].groupby(activities["tag"][kernels]).last().to_dict()


def _with_no_record(seen: NDArray[np.int32], recorded: NDArray[np.int64]) -> NDArray[np.int32]:
    if (np.bincount(seen, minlength=len(recorded)) <= recorded).all():
        return seen[:0]
    return np.asarray(seen[pd.Series(seen).groupby(seen).cumcount().to_numpy() >= recorded[seen]])
