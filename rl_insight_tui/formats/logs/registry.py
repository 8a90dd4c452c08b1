"""The formats of logged numbers, in two groups, since a console log may hold any text."""

from rl_insight_tui.formats.logs import console, tune

STRUCTURED = (tune.FORMAT,)
TEXT = (console.FORMAT,)
