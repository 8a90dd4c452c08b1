"""Drives the explorer without a terminal."""

import asyncio
import random
from contextlib import asynccontextmanager, nullcontext
from functools import cache
from pathlib import Path

import textual.app
import textual.pilot
from rich.cells import cell_len

from rl_insight_tui.analysis.compare.sides import Side
from rl_insight_tui.analysis.live import LiveLoad
from rl_insight_tui.app.actions import SECTIONS
from rl_insight_tui.app.explorer import Explorer
from rl_insight_tui.app.tables import details
from rl_insight_tui.loader.options import LoadOptions
from rl_insight_tui.store.run import Run
from tests import traces as t

details.REST_S = 0
# The pilot sleeps after each key until the CPU rests. `settle` knows when the explorer is done.
textual.app.wait_for_idle = textual.pilot.wait_for_idle = lambda *_: asyncio.sleep(0)
ACTIONS = [action for actions in SECTIONS.values() for action in actions]
EVERY_SAMPLE = sorted(
    p for p in t.SAMPLES.iterdir() if p.is_dir() and p.name not in ("simulator", "pairs", "__pycache__")
)
EVERY_SAMPLE += sorted(t.SAMPLES.glob("pairs/*/faulty"))


@cache
def _sample(path):
    """Loaded once. A run never changes, and keeps what was worked out for it."""
    with LiveLoad([path], LoadOptions()) as load:
        load.wait()
    return load


@asynccontextmanager
async def explore(*paths, size=(80, 24), app=None, follow=False, **options):
    """`app` holds further arguments for the Explorer."""
    is_sample = len(paths) == 1 and t.SAMPLES in Path(paths[0]).parents and not (follow or options)
    fresh = LiveLoad(paths, LoadOptions(**options), follow)
    with nullcontext(_sample(paths[0])) if is_sample else fresh as load:
        while not load.state.finished:
            load.wait(0.02)
        async with running(Explorer(load, **app or {}), size) as pilot:
            yield pilot


def compare(before, after, size=(80, 24)):
    """Each side is a path, or a run."""
    runs = [each if isinstance(each, Run) else t.load(each) for each in (before, after)]
    return running(
        Explorer(LiveLoad([], LoadOptions()), sides=tuple(Side.of(run, run) for run in runs)), size
    )


@asynccontextmanager
async def running(app, size=(80, 24)):
    async with app.run_test(size=size) as pilot:
        await settle(pilot)
        yield pilot
        for fault in app.session.jobs.faults:  # the explorer outlives them, but no test may
            raise fault


async def settle(pilot):
    """Waits until the background has nothing left to do."""
    async with asyncio.timeout(120):
        await pilot.pause(0)
        while not pilot.app.is_settled:
            await asyncio.sleep(0.002)
        await pilot.pause(0)


async def press(pilot, *keys):
    """Each key waits for the outcome of the one before."""
    for key in keys:
        await pilot.press(key)
        await settle(pilot)


async def answer(pilot, key, text):
    await pilot.press(key)
    pilot.app.prompt.field.insert_text_at_cursor(text)
    await press(pilot, "enter")


async def open_table(pilot, title):
    """By its tab's digit, pressed until the table shows."""
    tables = pilot.app.tables
    if title == "Details":
        return await press(pilot, "8")
    digit, tab = next(each for each in enumerate(tables.tabs, 1) if title in (s.title for s in each[1].specs))
    for _ in range(len(tab.specs) + 1):
        if tables.state.spec.title == title and pilot.app.session.panes.in_tables:
            return None
        await press(pilot, str(digit))
    raise AssertionError(f"no table {title}")


async def hammer(pilot, seed, count):
    rng, app, session = random.Random(seed), pilot.app, pilot.app.session
    actions = [each for each in ACTIONS if each.name not in ("quit", "help", "palette", "share", "save_svg")]
    actions += [
        each
        for each in ACTIONS
        if each.name in ("open", "lane_down", "zoom_in", "next_phase", "open_row", "next_table")
    ] * 3
    for _ in range(count):
        app.perform(rng.choice(actions))
        if app.prompt.is_open:
            app.prompt.field.value = rng.choice(
                ["mm", "re:[", "r1", "0,2", "step 2", "1.5s", "", "node", "re:."]
            )
            app.prompt.action_close(True)
        if rng.random() < 0.03:
            await pilot.resize_terminal(
                *rng.choice([(1, 1), (5, 30), (20, 8), (80, 24), (130, 12), (200, 50)])
            )
            await settle(pilot)
        if rng.random() < 0.03:
            # A job may be about to open a screen, and the pilot cannot click on one that is not laid out.
            await settle(pilot)
            await pilot.pause()
            await pilot.click(offset=(rng.randrange(app.size.width), rng.randrange(app.size.height)))
        if rng.random() < 0.4:
            await settle(pilot)
        for part in (app.timeline, app.charts, app.tables):
            assert all(cell_len(strip.text) == strip.cell_length for strip in part._strips)
        if session.rows:
            run, view = session.run, session.view
            assert run.start_ns <= view.start_ns <= view.cursor_ns < min(view.end_ns, run.end_ns)
            assert view.lane in session.row.lanes
    await settle(pilot)


def in_ms(events):
    """Events whose times were given in milliseconds, and so lie far above any jitter."""
    return [event | {key: event[key] * 1000 for key in ("ts", "dur")} for event in events]


def screen_text(app):
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())
