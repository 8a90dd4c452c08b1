"""Drives the explorer without a terminal."""

from contextlib import asynccontextmanager

from rl_insight_tui.analysis.live import LiveLoad
from rl_insight_tui.app.explorer import Explorer
from rl_insight_tui.loader.options import LoadOptions


@asynccontextmanager
async def explore(*paths, size=(80, 24), **options):
    with LiveLoad(paths, LoadOptions(**options)) as load:
        load.wait()
        async with Explorer(load).run_test(size=size) as pilot:
            await pilot.pause()
            yield pilot


def screen_text(app):
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())
