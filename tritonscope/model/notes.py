"""The remarks on a launch. People read a note's text, and logic reads only its code."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple

_SEPARATOR = ","


class Code(Enum):
    """What a note is about. The values are saved in `note_codes`, and docs/tables.md explains each."""

    NOT_TRITON = "not_triton"
    NOT_COUNTED = "not_counted"
    FLOPS_PARTIAL = "flops_partial"
    BYTES_UNKNOWN = "bytes_unknown"
    FAR_MEMORY = "far_memory"
    UPPER_BOUND = "upper_bound"
    BAD_DECLARATION = "bad_declaration"
    NOT_TRACED = "not_traced"
    TRACE_LIMITED = "trace_limited"
    NOT_KEPT = "not_kept"
    NO_TIME = "no_time"
    PARTLY_TIMED = "partly_timed"
    STARTED_EARLY = "started_early"
    TIMED_BY_EVENTS = "timed_by_events"
    INTERPRETER_INEXACT = "interpreter_inexact"

    def is_in(self, codes: object) -> bool:
        """Tells whether a value of `note_codes`, which may be missing, holds this code."""
        return self.value in split_codes(codes)


class Note(NamedTuple):
    code: Code
    text: str


def not_counted(why: str) -> Note:
    return Note(Code.NOT_COUNTED, f"not counted: {why}")


def not_traced(why: str) -> Note:
    return Note(Code.NOT_TRACED, f"not traced: {why}")


def note_columns(notes: Iterable[Note], text: object = None, codes: object = None) -> dict[str, str | None]:
    """Gives a row's `note` and `note_codes`. `text` and `codes` are what the row holds already."""
    notes = list(notes)
    if not notes and text is None and codes is None:
        return {"note": None, "note_codes": None}
    texts = [each for each in (text, *(note.text for note in notes)) if isinstance(each, str)]
    return {
        "note": "; ".join(texts) or None,
        "note_codes": join_codes([codes, *(note.code.value for note in notes)]),
    }


def split_codes(codes: object) -> list[str]:
    return codes.split(_SEPARATOR) if isinstance(codes, str) else []


def join_codes(values: Iterable[object]) -> str | None:
    """Merges values of `note_codes` into one, which has each code once and in alphabetical order."""
    return _SEPARATOR.join(sorted({code for each in values for code in split_codes(each)})) or None
