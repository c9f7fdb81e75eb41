"""Writes a cell's summary, as static HTML and as text.

The HTML has no script and no style sheet, so that it survives an untrusted notebook and GitHub, and it takes
its text colour from the theme.
"""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from html import escape

import pandas as pd

from tritonscope import units
from tritonscope.analysis import ranks, spending
from tritonscope.analysis.findings import nsight
from tritonscope.analysis.profile_data import ProfileData
from tritonscope.errors import reason
from tritonscope.model.merge import metas_of_ranks, spans
from tritonscope.model.meta import clocks_at_end
from tritonscope.model.notes import Code
from tritonscope.model.overlap import own_us
from tritonscope.model.schema import TRITON_ORIGINS
from tritonscope.views.plots.points import candidates, plotted
from tritonscope.views.prose import folded_html, prose_html
from tritonscope.views.summary import counters, experiments, operators
from tritonscope.views.summary.advice import findings_html, findings_text, most_worth_doing
from tritonscope.views.summary.kernel_table import NAME_WIDTH, TIMED, UNTIMED, kernel_table, listed
from tritonscope.views.summary.section import Section
from tritonscope.views.summary.spending import Bars, spending_html, spending_text

# Each gives what its tables add to the summary, or None where they are empty. They are shown in this order.
_SECTIONS: tuple[Callable[[ProfileData], Section | None], ...] = (
    experiments.section,
    counters.section,
    operators.section,
)

_MOST_KERNELS, _MOST_KERNELS_AMONG_TABLES = 10, 5
_MOST_FINDINGS, _MOST_NOTES, _NOTE_WIDTH, _SENTENCE_WIDTH = 4, 6, 400, 900
# To stay on one screen, the HTML folds the tables past this many lines, and a finding for each lead.
_MOST_TABLE_LINES, _FEWEST_OPEN_FINDINGS = 20, 2
_NOTABLE_IDLE, _NOTABLE_SHARE = 0.05, 0.01
# The classes keep MathJax away from a `$` in a name.
_FRAME = (
    '<div class="tritonscope-summary tex2jax_ignore mathjax_ignore" '
    'style="max-width:1060px;font-size:13px;line-height:1.45">{}</div>'
)


class Summary:
    """Lays out what a profile has to say on one screen, answers first. It lives for one rendering."""

    def __init__(self, profile: ProfileData) -> None:
        self._profile = profile
        self._timed = bool(profile.launches["duration_us"].notna().any())
        self.columns = TIMED if self._timed else UNTIMED

    def text(self) -> str:
        findings, more = self._findings
        parts = [
            [self.headline(), *spending_text(self._bars)],
            _plain(self._leads()),
            [*findings_text(findings), *more],
            *map(_section_text, [*self._sections, self._kernels]),
            self.notes(),
            _plain(self._small_print()),
        ]
        return "\n\n".join("\n".join(part) for part in parts if part)

    def html(self) -> str:
        findings, more = self._findings
        most_open = max(_MOST_FINDINGS - len(self._leads()), _FEWEST_OPEN_FINDINGS)
        advice = self._leads_html() + findings_html(findings, most_open)
        advice += "".join(f"<div>{escape(line)}</div>" for line in more)
        advice = advice and f'<div style="flex:1 1 340px;min-width:0;padding-top:4px">{advice}</div>'
        answers = f'<div style="display:flex;flex-wrap:wrap;gap:6px 20px">{advice}{self._roofline()}</div>'
        ending = self._notes_html() + _small_html(self._small_print())
        return _FRAME.format(self._overview(self._bars) + answers + self._tables_html() + ending)

    def overview_html(self) -> str:
        """Gives the headline, the leading statements and the notes, which stand over the explorer."""
        bars = {name: parts for name, parts in self._bars.items() if name in ("Device", "Host")}
        return _FRAME.format(self._overview(bars) + self._leads_html() + self._notes_html())

    def still_html(self) -> str:
        """Gives the overview and the tables, which stand for an explorer whose kernel is gone."""
        return _FRAME.format(self._overview(self._bars) + self._leads_html() + self._tables_html())

    def notes(self) -> list[str]:
        """Says what is missing from the profile, or out of the ordinary in it."""
        profile = self._profile
        notes = [
            *ranks.remarks(profile.launches, profile.meta),
            *_first(profile.meta["notes"], '.meta["notes"]'),
            *self._throttling(),
            *_first(_kernel_notes(profile.kernels), ".kernels.note"),
        ]
        return [units.shorten(note, _NOTE_WIDTH) for note in notes]

    def _tables_html(self) -> str:
        parts, room = [], _MOST_TABLE_LINES
        for section in (*self._sections, self._kernels):
            is_open = section.table is None or section.height <= room or room == _MOST_TABLE_LINES
            room -= section.height * is_open
            parts.append(_section_html(section, is_open))
        return "".join(parts)

    def _notes_html(self) -> str:
        return "".join(f'<div style="margin:3px 0">{escape(note)}</div>' for note in self.notes())

    def _overview(self, bars: Bars) -> str:
        headline = f'<div style="font-size:14px"><b>{escape(self.headline())}</b></div>'
        return headline + spending_html(bars)

    def headline(self) -> str:
        profile, meta = self._profile, self._profile.meta
        if profile.launches.empty and len(on_host := profile.tables.host_calls):
            calls = units.plural(len(on_host), "call", "calls")
            return f"tritonscope: {calls} of operators on CPU tensors: counts, but no times"
        if profile.launches.empty:
            return "tritonscope: no kernels were launched"
        launches = units.plural(len(profile.launches), "launch", "launches")
        what = f"tritonscope: {launches} of {units.plural(len(profile.kernels), 'kernel', 'kernels')}"
        if meta["backend"] == "interpreter":
            return f"{what} in Triton's interpreter: counts, but no times"
        device = units.shorten(meta["device"] or "an unknown device", 100)
        if not self._timed:
            return f"{what} on {device}, with no times"
        times = own_us(profile.launches)
        partial = f" (only {times.count():,} of them have a time)" if times.hasnans else ""
        return f"{what}, {units.duration(times.sum())} of device time on {device}{partial}"

    @cached_property
    def _sections(self) -> list[Section]:
        return [section for make in _SECTIONS if (section := _guarded(make, self._profile))]

    @cached_property
    def _kernels(self) -> Section:
        """Lists fewer kernels where other tables take the room."""
        kernels = self._profile.kernels
        is_one_of_many = any(section.table for section in self._sections)
        most_rows = _MOST_KERNELS_AMONG_TABLES if is_one_of_many else _MOST_KERNELS
        title = "Kernels" if is_one_of_many else ""
        if any(section.covers_libraries for section in self._sections):
            kernels, title = kernels[kernels["origin"].isin(TRITON_ORIGINS)], "Triton's kernels"
        if kernels.empty:
            return Section()
        legend = "Flops and bytes are per call."
        if not self._timed and (ceilings := self._profile.meta["ceilings"]):
            legend += f" A floor is the least time that the {units.shorten(ceilings['name'], 60)} could take."
        if listed(kernels, most_rows)["from_cache"].any():
            legend += " A kernel that ran from L2 will be slower on cold data."
        return Section(title=title, table=kernel_table(kernels, self.columns, most_rows), remarks=[legend])

    def _leads(self) -> list[str]:
        return [lead for section in self._sections for lead in section.leads]

    def _leads_html(self) -> str:
        return "".join(f'<div style="margin:0 0 7px">{_sentence_html(lead)}</div>' for lead in self._leads())

    @cached_property
    def _bars(self) -> Bars:
        profile = self._profile
        bars = {
            "Device": spending.on_device(profile.launches),
            **{name: parts for section in self._sections for name, parts in section.bars.items()},
            "Host": spending.on_host(profile.tables, profile.meta),
        }
        return {name: parts for name, parts in bars.items() if parts}

    @cached_property
    def _findings(self) -> tuple[pd.DataFrame, list[str]]:
        """Gives the first few, each standing for those of its kernel and rule, and a word on the rest."""
        try:
            findings = self._profile.findings
        except Exception as error:
            return pd.DataFrame(), [f"There are no findings: {units.shorten(reason(error), _NOTE_WIDTH)}."]
        shown = most_worth_doing(findings, _MOST_FINDINGS, self._profile.kernels["total_us"].sum())
        rest = len(findings) - len(shown) - shown["alike"].sum()
        if findings.empty and self._timed and len(self._own_kernels):
            return shown, ["No rule found anything to fix."]
        return shown, [f"{rest:,} more in .findings."] if rest else []

    @cached_property
    def _own_kernels(self) -> pd.Series:
        kernels = self._profile.kernels
        return kernels.loc[kernels["origin"].isin(TRITON_ORIGINS), "kernel"]

    def _throttling(self) -> list[str]:
        meta = self._profile.meta
        ends = {each["rank"] or 0: clocks_at_end(each) for each in metas_of_ranks(meta)}
        if not (throttled := {rank: end for rank, end in ends.items() if end.get("throttle_reasons")}):
            return []
        slowest = min(throttled.values(), key=lambda end: end["sm_mhz"] or 0)
        how = f"{units.number(slowest['sm_mhz'])} MHz ({', '.join(slowest['throttle_reasons'])})"
        if "ranks" in meta:
            return [f"On rank {spans(throttled)} the GPU ended throttled, at worst to {how}."]
        return [f"The GPU ended throttled to {how}."]

    def _small_print(self) -> list[str]:
        return [] if self._profile.launches.empty else [*self._catching_up(), *self._next_steps()]

    def _catching_up(self) -> list[str]:
        device = self._bars.get("Device", {})
        is_notable = device.get("idle", 0) > _NOTABLE_IDLE * sum(device.values())
        if not (is_notable and (count := spending.held_up(self._profile.launches))):
            return []
        return [
            f"{units.plural(count, 'launch', 'launches')} waited for tritonscope or an autotuner, "
            "so some of the idle time may be the host catching up."
        ]

    def _next_steps(self) -> list[str]:
        profile = self._profile
        calls = [".findings"] * bool(len(self._findings[0])) + [".kernels"]
        calls += [".source()"] * bool(len(self._own_kernels)) + [".explore()"]
        if traced := profile.launches.loc[profile.launches["traced"], "launch"].head(1).tolist():
            calls.append(f".timeline({traced[0]})")
        elif self._timed:
            calls.append(".timeline()")
        steps = [f"Next: {', '.join(f'`{call}`' for call in calls)}."]
        return [*steps, *self._next_options()] if len(self._own_kernels) else steps

    def _next_options(self) -> Iterator[str]:
        """Names the options that were not used and would say more about the Triton kernels."""
        tables, options = self._profile.tables, []
        if tables.experiments.empty:
            options.append("`--explain` measures what each line costs and tries other configs")
        if not self._profile.meta["trace"]:
            options.append("`--trace` records per-warp timelines")
        if options:
            yield f"{'To see why' if self._timed else 'On a GPU'}, {', and '.join(options)}."
        if (
            self._timed
            and tables.counters.empty
            and "unexplained" not in list(self._findings[0].get("rule", []))
        ):
            command = nsight.command(self._own_kernels.iloc[0])
            yield f"For {nsight.UNSEEN}, add `--counters`, or run `{command}`"

    def _roofline(self) -> str:
        if plotted(candidates(self._profile)).empty:
            return ""
        from tritonscope.views.plots.roofline import SUMMARY_INCHES, roofline_figure, small_png

        png = base64.b64encode(small_png(roofline_figure(self._profile))).decode()
        return (
            f'<div><img alt="Roofline" width="{SUMMARY_INCHES[0] * 96:.0f}" style="max-width:100%;margin:0" '
            f'src="data:image/png;base64,{png}"></div>'
        )


def _guarded(make: Callable[[ProfileData], Section | None], profile: ProfileData) -> Section | None:
    """Makes a section. A failure costs only that section, and leaves a remark in its stead."""
    try:
        return make(profile)
    except Exception as error:
        return Section(remarks=[f"The {make.__module__.rpartition('.')[2]} are not shown: {reason(error)}."])


def _section_text(section: Section) -> list[str]:
    table = section.table.text() if section.table else []
    return [*_plain([section.title] if section.title else []), *table, *_plain(section.remarks)]


def _section_html(section: Section, is_open: bool) -> str:
    title = section.title and f"<b>{_sentence_html(section.title)}</b>"
    body = (section.table.html(full_width=True) if section.table else "") + _small_html(section.remarks)
    if is_open:
        return (title and f'<div style="margin-top:8px">{title}</div>') + body
    return f'<div style="margin-top:4px">{folded_html(title, body)}</div>'


def _small_html(sentences: Iterable[str]) -> str:
    lines = "".join(f"<div>{_sentence_html(each)}</div>" for each in sentences)
    return lines and f'<div style="margin:4px 0;font-size:12px;opacity:0.75">{lines}</div>'


def _sentence_html(sentence: str) -> str:
    return prose_html(units.shorten(sentence, _SENTENCE_WIDTH))


def _plain(sentences: Iterable[str]) -> list[str]:
    return [units.shorten(each, _SENTENCE_WIDTH).replace("`", "") for each in sentences]


def _first(notes: list[str], where: str) -> list[str]:
    rest = len(notes) - _MOST_NOTES
    return [*notes[:_MOST_NOTES], f"{rest:,} more notes are in {where}."] if rest > 1 else notes


def _kernel_notes(kernels: pd.DataFrame) -> list[str]:
    """Gives each note once, with the first kernel that has it.

    It is no news that a library's kernel is not counted, or how its operator was, or anything of a tiny one.
    """
    is_minor = (kernels["share"] < _NOTABLE_SHARE) | (kernels["count_source"] == "modelled")
    is_minor &= kernels["share"].notna() & ~kernels["origin"].isin(TRITON_ORIGINS)
    is_news = (kernels["note_codes"] != Code.NOT_TRITON.value) & ~is_minor
    noted = kernels.loc[is_news, ["kernel", "note"]].dropna().drop_duplicates()
    notes = []
    for note, names in noted.groupby("note", observed=True, sort=False)["kernel"]:
        others = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
        notes.append(f"{units.shorten(names.iloc[0], NAME_WIDTH)}{others}: {note}")
    return notes
