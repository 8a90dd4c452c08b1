"""Starts a two-node Ray cluster inside the sandbox, and records what the commands say on it.

`shared` is one folder for both nodes. `own` is the same path on both, with another disk behind it on each.
"""

import ctypes
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

from tests.cluster import sandbox

ADDRESS = "127.0.0.1:6379"
_NEW_MOUNTS_AND_HOST_NAME = 0x00020000 | 0x04000000


def become(host, folder):
    """Processes started from now on have this host's name and disk."""
    if ctypes.CDLL(None).unshare(_NEW_MOUNTS_AND_HOST_NAME):
        sys.exit("cannot make a mount namespace")
    socket.sethostname(host)
    Path(folder, host).mkdir(exist_ok=True)
    subprocess.run(["mount", "--bind", Path(folder, host), Path(folder, "own")], check=True)


def start_cluster(folder):
    os.environ.update(
        PYTHONPATH=str(Path(__file__).parent),
        RAY_health_check_initial_delay_ms="0",
        RAY_health_check_period_ms="500",
    )
    # Newer Ray starts only with a token, which this puts in the sandbox's own home. Older Ray has none.
    generate = [sys.executable, "-m", "ray.scripts.scripts", "get-auth-token", "--generate"]
    subprocess.run(generate, capture_output=True)
    from ray.cluster_utils import Cluster  # `ray start` allows only one node in loopback mode

    cluster = Cluster(shutdown_at_exit=False)
    small = dict(
        node_ip_address="127.0.0.1", object_store_memory=80_000_000, plasma_directory=str(Path.home())
    )
    become("node-a", folder)
    cluster.add_node(num_cpus=0, gcs_server_port=6379, include_dashboard=False, **small)
    become("node-b", folder)
    cluster.add_node(num_cpus=1, **small)
    become("user", folder)  # the commands see neither node's disk
    return cluster


def follow(folder):
    """What is printed at first, and once a capture has turned up on the other node."""
    command = [sys.executable, "-m", "rl_insight_tui", "own/live", "--follow", "--ray", ADDRESS]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        lines = [process.stdout.readline()]
        Path(folder, "node-b/later").rename(Path(folder, "node-b/live"))
        lines.append(process.stdout.readline())
        process.terminate()
    return lines


def main(folder):
    sandbox.require_inside()
    results, indexed = {}, Path.home() / "indexed"

    def record(scene, *args, address=ADDRESS, **variables):
        indexed.write_text("")
        began_s = time.monotonic()
        command = [sys.executable, "-m", "rl_insight_tui", *args, "--json", "--ray", address]
        done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)
        results[scene] = {
            "status": done.returncode,
            "json": json.loads(done.stdout or "null"),
            "err": done.stderr,
            "indexed_on": indexed.read_text().split(),
        }
        print(f"{scene}: {time.monotonic() - began_s:.1f} s", done.stderr, flush=True)

    record("refused", "info", "shared", address="127.0.0.1:9")
    record("no cluster", "info", "shared", address="auto", RAY_ADDRESS="local")
    _cluster = start_cluster(folder)
    record("shared", "info", "shared", address="auto")
    record("own", "triage", "own/run")
    record("cached", "summary", "--by", "op", "own/run")
    script = f"import rl_insight_tui as r; print(r.load('own/run', ray='{ADDRESS}').findings().write_json())"
    results["python"] = json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=folder))
    record("faults", "info", "own/faults", "own/nowhere", "--strict")
    results["follow"] = follow(folder)
    (bare := Path.home() / "bare-node-b").touch()
    record("bare", "info", "own/run")
    bare.unlink()
    record("node dies", "info", "own/fatal")
    Path(folder, "results.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1])
