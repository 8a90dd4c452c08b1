"""Loaded by every Python process of the test cluster's nodes. Notes what is indexed, and plants deaths."""

import os
import signal
import socket
import sys


def _watch(event, args):
    if event == "tempfile.mkstemp" and args[0].endswith(".shard-part"):
        with open(os.path.join(os.environ["HOME"], "indexed"), "a") as file:
            file.write(socket.gethostname() + "\n")
    elif event == "open" and socket.gethostname() == "node-b":
        name = str(args[0])
        once = os.path.join(os.environ["HOME"], "died")
        if "kills-once" in name and not os.path.exists(once):
            os.mkdir(once)
        elif "kills-node" in name:
            os.kill(os.getppid(), signal.SIGKILL)  # the worker's raylet
        elif "kills-worker" not in name:
            return
        os.kill(os.getpid(), signal.SIGKILL)


if any(argument.endswith("default_worker.py") for argument in sys.orig_argv):
    sys.addaudithook(_watch)
    if os.path.exists(os.path.join(os.environ["HOME"], f"bare-{socket.gethostname()}")):
        sys.modules["rl_insight_tui"] = None  # as if it were not installed
