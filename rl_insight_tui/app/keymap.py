"""The actions as Textual bindings, the user's own keys for them, and the hints that name those keys."""

from collections.abc import Mapping
from dataclasses import replace

from rich.text import Text
from textual.binding import Binding, BindingType
from textual.keys import Keys

from rl_insight_tui.app.actions import SECTIONS, Action, Pane
from rl_insight_tui.app.session import Session
from rl_insight_tui.base.config import config_error
from rl_insight_tui.render import palette

_NAMED_KEYS = {key.value for key in Keys}


def _key_list(keys: tuple[str, ...]) -> str:
    return ",".join("comma" if key == "," else key for key in keys)


def bindings(*panes: Pane) -> list[BindingType]:
    """With priority, so that keys act in the order in which they came, whatever has the focus."""
    return [
        Binding(
            _key_list(each.keys), f"app.perform({each.name!r})", each.description, priority=True, id=each.name
        )
        for actions in SECTIONS.values()
        for each in actions
        if each.pane in panes
    ]


class Keymap:
    def __init__(self, own_keys: Mapping[str, tuple[str, ...]]) -> None:
        """A key that the user gives to one action is taken from any other that would get it first."""
        defaults = {action.name: action for actions in SECTIONS.values() for action in actions}
        for name, keys in own_keys.items():
            if name not in defaults:
                raise config_error(f"[keys] has no action {name!r}; the explorer's palette, `:`, lists them")
            for key in keys:
                if len(base := key.rpartition("+")[2] or key) != 1 and base not in _NAMED_KEYS:
                    raise config_error(f"{key!r} is no key; write one character, or a name such as ctrl+f")

        def remapped(action: Action) -> Action:
            rivals = [name for name in own_keys if len({defaults[name].pane, action.pane} - {"any"}) < 2]
            free = tuple(key for key in action.keys if not any(key in own_keys[name] for name in rivals))
            return replace(action, keys=own_keys.get(action.name, free))

        self.actions = {name: remapped(action) for name, action in defaults.items()}
        # For Textual's keymap, which cannot say that an action has no key left.
        self.changes = {
            name: _key_list(action.keys or ("unbound",))
            for name, action in self.actions.items()
            if action.keys != defaults[name].keys
        }

    def hints(self, session: Session, useful: Mapping[str, str], width: int) -> Text:
        """As many of the useful keys as fit. Help and quit always fit."""

        def hint(meaning: str, names: str) -> tuple[str, str]:
            keys = [key for name in names.split() for key in self.actions[name].key_names[:1]]
            return ("/" if all(map(str.isalpha, keys)) else " ").join(keys), f" {meaning}  "

        always, shown = [hint("help", "help"), hint("quit", "quit")], []
        room = width + 2 - sum(len(keys + meaning) for keys, meaning in always)
        badge = Text()
        if session.loading.following:
            badge = Text.assemble(
                (" newest " if session.loading.sticks else " following ", palette.MARKED), " "
            )
            useful = (
                {"let go" if session.loading.sticks else "newest": "newest_step", **useful} if useful else {}
            )
            room -= badge.cell_len
        for wanted in useful.items():
            keys, meaning = hint(*wanted)
            if (room := room - len(keys + meaning)) < 0:
                break
            shown.append((keys, meaning))
        line = Text.assemble(
            badge, *(part for keys, text in shown + always for part in ((keys, palette.STRONG), text))
        )
        line.rstrip()
        return line
