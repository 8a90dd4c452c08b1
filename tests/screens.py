"""Drives the explorer without a terminal."""

import asyncio
from contextlib import asynccontextmanager

from rl_insight_tui.analysis.live import LiveLoad
from rl_insight_tui.app.explorer import Explorer
from rl_insight_tui.loader.options import LoadOptions


@asynccontextmanager
async def explore(*paths, size=(80, 24), app=None, follow=False, **options):
    """`app` holds further arguments for the Explorer."""
    with LiveLoad(paths, LoadOptions(**options), follow) as load:
        while not load.state.finished:
            load.wait(0.02)
        async with Explorer(load, **app or {}).run_test(size=size) as pilot:
            await settle(pilot)
            yield pilot


async def settle(pilot):
    """Waits until the background has nothing left to do."""
    async with asyncio.timeout(120):
        await pilot.pause(0)
        while not pilot.app.is_settled:
            await pilot.pause(0.005)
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
    await press(pilot, str([tab.title for tab in pilot.app.tables.tabs].index(title) + 1))


def screen_text(app):
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())
