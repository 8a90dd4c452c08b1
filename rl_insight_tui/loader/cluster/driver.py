"""The Ray driver's process: one request per line of stdin, and one reply per line of stdout."""

import os
import socket
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import msgspec

from rl_insight_tui import __version__
from rl_insight_tui.loader.cache.folder import UNFINISHED_SUFFIX
from rl_insight_tui.loader.cluster.link import NODES, Node, Reply, Request
from rl_insight_tui.loader.cluster.node import code_version, encode

_REACH_S = 5
_INSTALL = f"install rl-insight-tui {__version__}, the same build as here, in the Python that runs Ray there"


class _Driver:
    def __init__(self, address: str) -> None:
        if address != "auto":  # Ray would go on trying for minutes
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), _REACH_S).close()
        self._ray = ray = import_module("ray")
        _switch_off_cloud_probe()
        ray.init(address=address, log_to_driver=False, configure_logging=False)
        version, install = code_version(), _INSTALL

        # Nested, so that Ray sends its code, and a node that lacks the package can say so.
        def rl_insight_tui_task(task: str, message: bytes) -> Iterator[bytes]:
            os.environ.update(OPENBLAS_NUM_THREADS="1", POLARS_MAX_THREADS="1")
            try:
                from rl_insight_tui.loader.cluster import node as cluster_node
            except ImportError as error:
                raise RuntimeError(f"{error}; {install}") from None
            if cluster_node.code_version() != version:
                raise RuntimeError(f"it has another version; {install}")
            yield from cluster_node.TASKS[task](message)

        # A task that reserved a CPU would wait for ever on a node that training has booked in full,
        # or on a head with none. Our caller bounds how many run at once.
        self._task = ray.remote(num_cpus=0, num_gpus=0, max_retries=0)(rl_insight_tui_task)
        self._on_node = import_module("ray.util.scheduling_strategies").NodeAffinitySchedulingStrategy

    def serve(self, request: Request) -> Reply:
        if request.task == NODES:
            return Reply(request.number, encode(_nodes(self._ray.nodes())))
        task = self._task.options(scheduling_strategy=self._on_node(request.node, soft=False))
        parts = map(self._ray.get, task.remote(request.task, request.message))
        answer = next(parts)
        if (first := next(parts, None)) is None:
            return Reply(request.number, answer)
        return Reply(request.number, answer, *_store(first, parts, request.shards))


def _switch_off_cloud_probe() -> None:
    """Switches off Ray's cloud probe.

    Ray asks metadata services which cloud it is on, even with usage stats off, and has no switch.
    """
    for name in ("ray._common.usage.usage_lib", "ray._private.usage.usage_lib"):
        with suppress(ImportError):
            vars(import_module(name))["get_cloud_from_metadata_requests"] = lambda: "unknown"


def _nodes(described: list[dict[str, Any]]) -> list[Node]:
    hosts = Counter(node["NodeManagerHostname"] for node in described)
    # A node that was started again is listed twice, once as dead.
    living = {(node["NodeManagerHostname"], node["NodeName"]) for node in described if node["Alive"]}
    nodes = []
    for node in described:
        host, name = node["NodeManagerHostname"], node["NodeName"]
        if node["Alive"] or (host, name) not in living:
            label = host if hosts[host] == 1 else f"{host}-{node['NodeID'][:6]}"
            nodes.append(Node(node["NodeID"], label, node["Alive"]))
    return sorted(nodes, key=lambda node: node.name)


def _store(first: bytes, rest: Iterable[bytes], places: list[bytes]) -> tuple[bytes, str | None]:
    """Stores a shard, and returns the place that took the shard, and why an earlier one did not."""
    failure = None
    for place in places:
        shard = Path(os.fsdecode(place))
        try:
            descriptor, unfinished = tempfile.mkstemp(UNFINISHED_SUFFIX, f"{os.getpid()}-", shard.parent)
        except OSError as error:
            failure = error.strerror or str(error)
            continue
        try:
            with open(descriptor, "wb") as file:
                file.write(first)
                file.writelines(rest)
            os.replace(unfinished, shard)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(unfinished)
        return place, failure
    raise OSError(f"its index cannot be stored on this machine ({failure})")


def _cause(error: BaseException) -> str:
    """Returns an error's cause on one line. Ray's own messages run to many lines."""
    known = {
        "WorkerCrashedError": "its Ray worker died",
        "OutOfMemoryError": "Ray ended its worker, as the node is low on memory",
        "NodeDiedError": "the node died",
        "TaskUnschedulableError": "the node is no longer in the cluster",
    }
    if cause := known.get(type(error).__name__):
        return cause
    error = getattr(error, "cause", None) or error  # what the task itself raised
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    # Its advice names flags that we do not have.
    return " ".join(text.partition("Please specify")[0].split())[:400].rstrip(".")


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Ray prints
    writing = threading.Lock()
    driver: Future[_Driver] = Future()

    def serve(request: Request) -> None:
        try:
            reply = driver.result().serve(request)
        except Exception as error:
            reply = Reply(request.number, error=_cause(error))
        with writing:
            replies.write(msgspec.json.encode(reply) + b"\n")
            replies.flush()

    def listen() -> None:
        for line in sys.stdin.buffer:
            threading.Thread(target=serve, args=[msgspec.json.decode(line, type=Request)]).start()
        # The pipe closes however the parent ends. Ray then ends the job, and its tasks with it.
        os._exit(0)

    listener = threading.Thread(target=listen)
    listener.start()
    try:
        driver.set_result(_Driver(sys.argv[1]))
    except Exception as error:
        driver.set_exception(error)
    listener.join()
