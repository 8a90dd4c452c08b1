"""The formats of logged numbers, in two groups, since a console log may hold any text."""

from collections.abc import Callable
from pathlib import Path

from rl_insight_tui.formats.logs import tables, tensorboard, trainer_state, tune, wandb
from rl_insight_tui.formats.logs.console import formats as console
from rl_insight_tui.formats.logs.growing import Growing

STRUCTURED = (wandb.FORMAT, tensorboard.FORMAT, tune.FORMAT, trainer_state.FORMAT)
TEXT = (console.FORMAT, tables.FORMAT)
# By format, the readers that can go on from where they stopped.
GROWING: dict[str, Callable[[Path], Growing]] = {
    wandb.NAME: lambda path: wandb.WandbReader(),
    tensorboard.NAME: lambda path: tensorboard.EventReader(),
    console.FORMAT.name: console.new_reader,
    tune.NAME: tune.TrialReader,
}
