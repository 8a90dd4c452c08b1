"""Runs Ray where it can reach nothing, and where nothing outlives the test.

Ray asks cloud metadata services about its host even with usage stats off. So every process that imports
it runs with that probe off, in a network namespace that has only loopback. The process namespace ends
them all when its first process ends.
"""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parents[2]
_UNSHARE = "unshare --map-root-user --net --mount --uts --pid --fork --kill-child --mount-proc".split()  # noqa: SIM905
_ENTER = [*_UNSHARE, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def obstacle():
    """Why the sandbox cannot be had, if it cannot."""
    if find_spec("ray") is None:
        return "Ray is not installed"
    if not (shutil.which("unshare") and shutil.which("ip")):
        return "a network namespace needs the programs unshare and ip"
    trial = subprocess.run([*_ENTER, "true"], capture_output=True, text=True)
    return f"cannot make a network namespace: {trial.stderr.strip()}" if trial.returncode else None


def run(module, *args, timeout_s):
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as work:  # short, as sockets lie under it
        # When this file exists, Ray does not ask metadata services which cloud it is on.
        Path(work, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        environment.update(
            HOME=work,
            TMPDIR=work,
            RAY_TMPDIR=work,
            RAY_USAGE_STATS_ENABLED="0",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # use loopback, and skip the search for an address
        )
        command = [*_ENTER, sys.executable, "-m", module, *map(str, args)]
        return subprocess.run(
            command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=timeout_s
        )


def require_inside():
    if [name for _, name in socket.if_nameindex()] != ["lo"] or os.getpid() != 1:
        sys.exit("this runs only through tests.cluster.sandbox")
