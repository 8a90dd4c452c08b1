"""`completion`: a script that completes commands, flags and paths in a shell."""

import argparse
from pathlib import Path

from rl_insight_tui.cli.arguments import DONE, Command


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))


def _run(args: argparse.Namespace) -> int:
    import shtab

    parsers = [args.program_parser]
    for parser in parsers:
        for action in parser._actions:
            if action.type is Path:
                action.complete = shtab.FILE
            elif isinstance(action, argparse._SubParsersAction):
                parsers += action.choices.values()
    print(shtab.complete(args.program_parser, args.shell))
    return DONE


COMMAND = Command(
    "completion",
    "print a script for tab completion in bash, zsh or fish",
    "completion bash > ~/.local/share/bash-completion/completions/rl-insight-tui",
    _add_arguments,
    _run,
)
