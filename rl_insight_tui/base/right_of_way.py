"""Lets the thread that answers a key go before the threads that analyse.

Python's threads share one lock, and a frame would win it only half of the time. So analyses call `give_way`
between their steps, and wait there for a moment after each key.
"""

import threading
import time

_FRAME_S = 0.02  # It covers a frame, and leaves the analyses a third of the time while a key is held.
_claimant, _until_s = 0, 0.0


def claim() -> None:
    global _claimant, _until_s
    _claimant, _until_s = threading.get_ident(), time.monotonic() + _FRAME_S


def give_way() -> None:
    if _until_s and (left_s := _until_s - time.monotonic()) > 0 and threading.get_ident() != _claimant:
        time.sleep(left_s)
