"""Finds and indexes sources on the nodes of a Ray cluster, each where it lies and each once."""

import os
import secrets
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import msgspec

from rl_insight_tui.base.problems import InputError, Problem, Severity
from rl_insight_tui.base.text import printable
from rl_insight_tui.loader.cluster.link import NODES, Link, Node, Reply
from rl_insight_tui.loader.cluster.node import NodeFile, NodeListing, Search, decode, encode
from rl_insight_tui.loader.discovery.survey import SourceVersion, Survey
from rl_insight_tui.loader.discovery.walk import STDIN
from rl_insight_tui.loader.options import is_host_and_port, ray_address
from rl_insight_tui.loader.workers.backend import Outcomes, shard_places
from rl_insight_tui.loader.workers.worker import Outcome

TASKS_PER_NODE, TASKS_IN_ALL = 4, 64  # unless --jobs says otherwise
_CONNECT_S, _SEARCH_S, _UNPACK_S, _CLEAN_UP_S = 60, 120, 3600, 10
_RETRIES = 2

NodesBySource = dict[SourceVersion, list[str]]  # the ids of the nodes that see each source


class Cluster:
    def __init__(self, address: str, jobs: int | None, checkpoint: Callable[[], None]) -> None:
        try:
            address = ray_address(address)
        except ValueError as error:
            raise InputError("bad_setting", str(error)) from None
        if find_spec("ray") is None:
            raise InputError("no_ray", "--ray needs the cluster's version of Ray: pip install ray==VERSION")
        if address == "auto" and is_host_and_port(named := os.environ.get("RAY_ADDRESS", "")):
            address = named
        self._token, self._unpacking = secrets.token_hex(16), set[str]()  # and the nodes that were asked to
        self._address, self._jobs = address, jobs
        self._link = Link(address, checkpoint)
        self._names: dict[str, str] = {}
        self._listings: dict[str, NodeListing] = {}  # a node's last answer stands when it stops answering
        self._members: dict[SourceVersion, tuple[str, NodeListing]] = {}  # of archives, and who unpacked them
        self._nodes_with: NodesBySource = {}

    def close(self) -> None:
        try:
            asked = [self._link.send("clean_up", node, encode(self._token)) for node in self._unpacking]
            self._link.wait_for(asked, time.monotonic() + _CLEAN_UP_S)
        finally:
            self._link.close()

    def refusal(self, found: SourceVersion) -> Problem | None:
        return None

    def whereabouts(self, found: SourceVersion) -> str:
        nodes_with = self._nodes_with.get(found, [])
        return f" (on node {self._names[nodes_with[0]]})" if 0 < len(nodes_with) < len(self._listings) else ""

    def survey(self, paths: Sequence[Path]) -> Survey:
        if STDIN in paths:
            raise InputError("no_input", "--ray reads the nodes' files, not standard input")
        given = {Path(os.path.abspath(path)): path for path in paths}
        problems = self._search_nodes(list(given))
        answers = [
            (node, self._listings[node]) for node in sorted(self._listings, key=self._names.__getitem__)
        ]
        missing = [path for root, path in given.items() if all(root in own.missing for _, own in answers)]
        problems += self._open_archives(_merged((node, own.archives) for node, own in answers))
        answers += self._members.values()

        nodes_with = _merged((node, own.files) for node, own in answers)
        namesakes = Counter(found.source.path for found in nodes_with)
        self._nodes_with = {}
        for found, nodes in nodes_with.items():
            path = _as_given(found.source.path, given)
            if namesakes[found.source.path] > 1:  # different files, on several nodes' own disks
                path = Path(f"{self._names[nodes[0]]}:{path}")
            source = replace(found.source, path=path)
            unread = found.unread and msgspec.structs.replace(found.unread, path=source.shown_path)
            self._nodes_with[replace(found, source=source, unread=unread)] = nodes

        seen_by: defaultdict[Problem, list[str]] = defaultdict(list)
        for node, own in answers:
            for problem in own.problems:
                seen_by[problem].append(node)
        for problem, nodes in seen_by.items():
            where = f" (on node {self._names[nodes[0]]})" if len(nodes) < len(self._listings) else ""
            shown = str(_as_given(Path(problem.path), given))
            problems.append(msgspec.structs.replace(problem, path=shown, message=problem.message + where))
        return Survey(list(self._nodes_with), problems, missing)

    def _search_nodes(self, roots: list[Path]) -> list[Problem]:
        self._link.send(NODES)
        reply = self._link.receive(time.monotonic() + _CONNECT_S)
        if reply.answer is None:
            if self._listings:
                message = f"the cluster is gone ({reply.error}), so nothing new can be read"
                return [Problem(self._address, "node_failed", 1, printable(message), Severity.WARNING)]
            raise InputError(
                "no_cluster",
                f"cannot join the Ray cluster at {self._address}: {reply.error}. "
                "Run this on one of its nodes, where `ray status` answers",
            )
        nodes = decode(reply.answer, list[Node])
        self._names |= {node.id: printable(node.name) for node in nodes}
        problems = [
            self._failure(node.id, "it is dead, so files on its own disk are out of reach", Severity.WARNING)
            for node in nodes
            if not node.alive
        ]
        search = encode(Search(roots))
        asked = {self._link.send("search", node.id, search): node.id for node in nodes if node.alive}
        deadline_s = time.monotonic() + _SEARCH_S
        for _ in asked:
            reply = self._link.receive(deadline_s)
            if reply.answer is None:
                problems.append(self._failure(asked[reply.number], f"not searched: {reply.error}"))
            else:
                self._listings[asked[reply.number]] = decode(reply.answer, NodeListing)
        problems.sort(key=lambda problem: (problem.severity is not Severity.LOSS, problem.path))
        if not self._listings:
            first = f"; {problems[0].path}: {problems[0].message}" if problems else ""
            raise InputError("no_cluster", f"no node of the Ray cluster could be searched{first}")
        return problems

    def _failure(self, node: str, message: str, severity: Severity = Severity.LOSS) -> Problem:
        return Problem(f"node {self._names[node]}", "node_failed", 1, printable(message), severity)

    def _open_archives(self, archives: NodesBySource) -> list[Problem]:
        """Has one node unpack each archive, into its temporary folder."""
        self._members = {archive: own for archive, own in self._members.items() if archive in archives}
        waiting = [archive for archive in archives if archive not in self._members]
        problems = []

        def send(position: int, node: str) -> int:
            source = waiting[position].source
            self._unpacking.add(node)
            search = Search([source.path], source.named_by_user, self._token)
            return self._link.send("search", node, encode(search))

        for position, node, reply in self._spread([archives[each] for each in waiting], send, _UNPACK_S):
            if reply.answer is None:
                name = waiting[position].source.path
                problems.append(self._failure(node, f"{name} was not unpacked: {reply.error}"))
            else:
                self._members[waiting[position]] = node, decode(reply.answer, NodeListing)
        return problems

    def index(self, pending: Sequence[SourceVersion], folders: Sequence[Path]) -> Outcomes:
        def send(position: int, node: str) -> int:
            found = pending[position]
            return self._link.send("index", node, encode(found.source), shard_places(found, folders))

        for position, node, reply in self._spread([self._nodes_with[found] for found in pending], send):
            outcome = Outcome(error=reply.error) if reply.answer is None else decode(reply.answer, Outcome)
            if reply.shard:
                yield position, Outcome(reply.shard, reply.error)
            elif outcome.refusal:
                yield position, outcome
            else:
                yield position, Outcome(error=f"on node {self._names[node]}, {outcome.error}")

    def _spread(
        self, nodes_with: list[list[str]], send: Callable[[int, str], int], limit_s: float | None = None
    ) -> Iterable[tuple[int, str, Reply]]:
        """Runs each job on a node that has its file. A failed one is tried again, on another if it can be."""
        in_all = self._jobs or TASKS_IN_ALL
        per_node = max(TASKS_PER_NODE, -(-(self._jobs or 0) // len(self._listings)))
        free = {node: min(own.workers, per_node) for node, own in self._listings.items()}
        # Jobs with the same nodes_with queue together, so that a choice costs nodes and not jobs.
        queues: defaultdict[tuple[str, ...], deque[int]] = defaultdict(deque)
        for position, nodes in enumerate(nodes_with):
            queues[tuple(nodes)].append(position)
        running: dict[int, tuple[int, str]] = {}
        failed_on: defaultdict[int, list[str]] = defaultdict(list)
        failing: set[str] = set()  # a dead node is always idle, and must not attract every job
        while queues or running:
            for group in sorted(queues, key=len):
                usable = [node for node in group if node not in failing] or group
                while group in queues and len(running) < in_all:
                    if not free[node := max(usable, key=free.__getitem__)]:
                        break
                    position = queues[group].popleft()
                    running[send(position, node)] = position, node
                    free[node] -= 1
                    if not queues[group]:
                        del queues[group]
            reply = self._link.receive(limit_s and time.monotonic() + limit_s)
            position, node = running.pop(reply.number)
            free[node] += 1
            if reply.answer is None:
                failing.add(node)
                failed_on[position].append(node)
                if len(failed_on[position]) <= min(len(nodes_with[position]), _RETRIES):
                    others = tuple(each for each in nodes_with[position] if each not in failed_on[position])
                    queues[others or (failed_on[position][0],)].append(position)
                    continue
            else:
                failing.discard(node)
            yield position, node, reply


def _merged(answers: Iterable[tuple[str, list[NodeFile]]]) -> NodesBySource:
    nodes_with: NodesBySource = {}
    known: dict[tuple[Path, object], SourceVersion] = {}
    for node, files in answers:
        for node_file in files:
            found = node_file.found
            keys = [
                (found.source.path, mark) for mark in (found.shard_name, node_file.place) if mark is not None
            ]
            first = next((known[key] for key in keys if key in known), found)
            known.update(dict.fromkeys(keys, first))
            nodes_with.setdefault(first, []).append(node)
    return nodes_with


def _as_given(path: Path, given: dict[Path, Path]) -> Path:
    """Returns a path as the user gave it. The nodes were asked for absolute paths."""
    root = next((root for root in (path, *path.parents) if root in given), None)
    return path if root is None else given[root] / path.relative_to(root)
