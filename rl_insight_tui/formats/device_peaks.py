"""The dense matrix rate of the devices whose published figure we have checked."""

from rl_insight_tui.base.memo import regex

# TFLOP/s on 16-bit floats, without sparsity, and whether 8-bit floats run twice as fast.
_PEAKS = (
    (regex(r"\bH[12]00 NVL"), 835.0, True),
    (regex(r"\bH100 PCIe"), 756.0, True),
    (regex(r"\bH100 (?:80GB HBM3|SXM)|\bH200\b"), 989.0, True),
    (regex(r"\bA[18]00\b"), 312.0, False),
    (regex(r"\bB200\b"), 2250.0, True),
    (regex(r"\bL40S\b"), 362.0, True),
    (regex(r"\bMI3(?:00|25)X\b"), 1307.4, True),
)


def peak_tflops(device_name: str | None, dtype: str | None) -> float | None:
    """Returns a device's peak speed.

    It is None for float32, since a trace does not say whether it ran as TF32, and for a part of a device.
    """
    if not device_name or not dtype or "MIG" in device_name:
        return None
    for pattern, tflops, has_float8 in _PEAKS:
        if pattern.search(device_name):
            if dtype in ("float16", "bfloat16"):
                return tflops
            return 2 * tflops if has_float8 and dtype.startswith("float8") else None
    return None
