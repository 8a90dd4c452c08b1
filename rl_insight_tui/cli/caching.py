"""`index` fills the cache ahead of time, and `cache` shows or clears it."""

import argparse

from rl_insight_tui.base.problems import InputError
from rl_insight_tui.base.text import byte_size, plural, printable
from rl_insight_tui.cli.arguments import DONE, Command, add_json_flag, add_paths


def _add_index_arguments(parser: argparse.ArgumentParser) -> None:
    add_json_flag(parser)
    add_paths(parser)


def _index(args: argparse.Namespace) -> int:
    from rl_insight_tui.cli import loading, output

    loaded = loading.load(args)
    loading.report_problems(loaded.problems)
    if not (loaded.captures or loaded.attachments):
        raise InputError("nothing_readable", "no readable profile or log was found")
    events = sum(capture.summary.events for capture in loaded.captures)
    if args.json:
        counts = {"captures": len(loaded.captures), "parsed": loaded.indexed, "cached": loaded.from_cache}
        origin_ns = min((capture.start_ns for capture in loaded.captures), default=None)
        output.print_json(origin_ns, events=events, **counts)
    else:
        print(
            f"{plural(len(loaded.captures), 'capture')}, {plural(events, 'event')}: "
            f"parsed {plural(loaded.indexed, 'file')}, {loaded.from_cache:,} already cached."
        )
    return loading.exit_status(args, loaded.problems)


def _add_cache_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("show", "clear"), default="show", help="default: show")
    add_json_flag(parser)


def _cache(args: argparse.Namespace) -> int:
    from rl_insight_tui.cli import output
    from rl_insight_tui.loader.cache import folder as cache

    folder, limit_bytes = cache.cache_folder(), cache.limit_bytes()
    before_bytes = sum(entry.size_bytes for entry in cache.entries(folder))
    clear = args.action == "clear"
    if clear:
        cache.evict(folder, 0)
    entries = cache.entries(folder)
    size_bytes, path = sum(entry.size_bytes for entry in entries), printable(str(folder))
    if args.json:
        output.print_json(None, path=path, files=len(entries), size_bytes=size_bytes, limit_bytes=limit_bytes)
    else:
        freed = f"Freed {byte_size(before_bytes - size_bytes)}.\n" if clear else ""
        used = f"{byte_size(size_bytes)} of {byte_size(limit_bytes)}"
        print(f"{freed}{path}: {plural(len(entries), 'file')}, {used}")
    return DONE


INDEX = Command(
    "index", "fill the cache ahead of time", "index outputs/profile --jobs 8", _add_index_arguments, _index
)
CACHE = Command("cache", "show or clear the cache", "cache clear", _add_cache_arguments, _cache)
