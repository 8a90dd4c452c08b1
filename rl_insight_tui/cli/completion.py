"""`completion`: a script that completes commands, flags and paths in a shell."""

import argparse
from pathlib import Path

from rl_insight_tui.cli.arguments import DONE, Command

# A path may stand where the command does, which argparse cannot tell shtab.
_ALSO_PATHS = {
    "bash": ("complete -o bashdefault ", "complete -o bashdefault -o default "),
    "zsh": ("  _describe ", "  _files\n  _describe "),
    "fish": (
        "complete -c rl-insight-tui -f\n",
        "complete -c rl-insight-tui -f\ncomplete -c rl-insight-tui -n __fish_is_first_arg -F\n",
    ),
}


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=_ALSO_PATHS)


def _run(args: argparse.Namespace) -> int:
    import shtab

    parsers = [args.program_parser]
    for parser in parsers:
        for action in parser._actions:
            if action.type is Path:
                action.complete = shtab.FILE
            elif isinstance(action, argparse._SubParsersAction):
                parsers += action.choices.values()
    script = shtab.complete(args.program_parser, args.shell)
    print(script.replace(*_ALSO_PATHS[args.shell]))
    return DONE


COMMAND = Command(
    "completion",
    "print a script for tab completion in bash, zsh or fish",
    "completion bash > ~/.local/share/bash-completion/completions/rl-insight-tui",
    _add_arguments,
    _run,
)
