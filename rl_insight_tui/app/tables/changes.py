"""The tables of a comparison, under the same tabs as those of one run."""

from collections.abc import Callable

from rich.text import Text

from rl_insight_tui.analysis.compare.timers import diff_timers
from rl_insight_tui.app.session import Session
from rl_insight_tui.app.tables import TABS
from rl_insight_tui.app.tables.spec import Tab, TableSpec, show_on_lane
from rl_insight_tui.base.text import change, duration
from rl_insight_tui.report.diff import Comparison
from rl_insight_tui.report.document import Row
from rl_insight_tui.report.names import short_event_name, short_name
from rl_insight_tui.report.tables.changes import timer_changes_table
from rl_insight_tui.report.views import all_views

_ELSEWHERE = "This describes one run. Enter on a lane opens its own run, and Backspace comes back."


def _explain(row: Row) -> Text:
    name = short_name(short_event_name(row["name"] or "-").strip())
    if row["delta_ns"] is None:
        return Text(f"{name}: one side did not record this, so its change is unknown.")
    text = f"{name}: {duration(row['before_ns'])} in A and {duration(row['after_ns'])} in B"
    text += f", a change of {change(row['delta_ns'])}." if row["delta_ns"] else "."
    if row.get("spread_ns") is not None and row["delta_ns"]:
        verdict = "so this is noise" if row["noise"] else "so the change is real"
        text += f" Steps differ among themselves by {duration(row['spread_ns'])}, {verdict}."
    return Text(text)


def _show_phase(session: Session, row: Row) -> None:
    """Shows the phase's longest span on either side."""
    spans = session.run.spans
    spans = spans.filter(spans["phase"] == (row.get("phase") or row["name"]))
    if spans.is_empty():
        session.say("This time lies in no one phase.")
        return
    longest = spans.row((spans["end_ns"] - spans["start_ns"]).arg_max() or 0, named=True)
    show_on_lane(session, longest["lane"], longest["start_ns"], longest["end_ns"])


def tabs(compared: Comparison, find_event: Callable[[Session, Row], None]) -> list[Tab]:
    before, after, has_phases = compared.before, compared.after, compared.compares_phases

    views = all_views()

    def spec(by: str, title: str) -> TableSpec:
        is_event, view = by == "op", views.get(by)
        return TableSpec(
            title,
            lambda request, report: compared.table(by),
            open=find_event if is_event else _show_phase,
            applies=lambda run: view.applies(before.run) and view.applies(after.run) if view else has_phases,
            explain=_explain,
            terms=lambda row: () if view else (row["name"],),
            leads_to="finds it in its run" if is_event else "shows the phase" if has_phases else "",
            gives_way=("A|B|A's call|B's call",),
        )

    tree = diff_timers(before, after)
    logged = [] if tree is None else [timer_changes_table(tree, before, after)]
    why = spec("phase", "Phases"), spec("cause", "Causes")
    # Ranks of one run share their phases' lengths, and differ in what fills them.
    is_of_ranks = before.whole is after.whole and before.steps == after.steps
    own: dict[str, tuple[TableSpec, ...]] = {
        "Why": why[::-1] if is_of_ranks else why,
        "Time": (
            TableSpec(
                "Timers",
                lambda request, report: logged[0],
                applies=lambda run: bool(logged),
                explain=_explain,
                gives_way=("A|B",),
            ),
        ),
    }
    for by, view in views.items():
        own[view.tab] = (*own.get(view.tab, ()), spec(by, view.title))
    return [Tab(each.title, own.get(each.title, ()), _ELSEWHERE) for each in TABS]
