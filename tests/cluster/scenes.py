"""Starts a two-node Ray cluster inside the sandbox, and records what the commands say on it.

`shared` is one folder for both nodes. `own` is the same path on both, with another disk behind it on each.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from tests.cluster import sandbox

ADDRESS = "127.0.0.1:6379"
RAY = [sys.executable, "-m", "ray.scripts.scripts"]


def start_node(host, folder, *flags):
    prepare = f'hostname {host} && mount --bind "$0/{host}" "$0/own" && exec "$@"'
    ray = [*RAY, "start", "--node-ip-address=127.0.0.1", *flags]
    ray += ["--num-gpus=0", "--object-store-memory=80000000", f"--plasma-directory={Path.home()}"]
    environment = os.environ | {
        "PYTHONPATH": str(Path(__file__).parent),
        "RAY_health_check_initial_delay_ms": "0",
        "RAY_health_check_period_ms": "500",
    }
    with (Path.home() / f"{host}.log").open("w+") as log:
        command = ["unshare", "--mount", "--uts", "sh", "-c", prepare, folder, *ray]
        if subprocess.run(command, env=environment, stdout=log, stderr=log).returncode:
            sys.exit(Path(log.name).read_text())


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
        print(f"{scene}: {time.monotonic() - began_s:.1f} s", flush=True)

    record("refused", "info", "shared", address="127.0.0.1:9")
    record("no cluster", "info", "shared", address="auto", RAY_ADDRESS="local")
    # Newer Ray starts only with a token, which this puts in the sandbox's own home. Older Ray has none.
    subprocess.run([*RAY, "get-auth-token", "--generate"], capture_output=True)
    start_node("node-a", folder, "--head", "--port=6379", "--include-dashboard=false", "--num-cpus=0")
    start_node("node-b", folder, f"--address={ADDRESS}", "--num-cpus=1")
    record("shared", "info", "shared", address="auto")
    record("own", "triage", "own/run")
    record("cached", "summary", "--by", "op", "own/run")
    record("faults", "info", "own/faults", "own/nowhere", "--strict")
    (bare := Path.home() / "bare-node-b").touch()
    record("bare", "info", "own/run")
    bare.unlink()
    record("node dies", "info", "own/fatal")
    Path(folder, "results.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1])
