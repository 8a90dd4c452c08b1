"""What every form of an Ascend capture says about its device's work: operator types, levels and `mstx`."""

from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.problems import ProblemLog, Severity
from rl_insight_tui.formats.event_names import host_range_kind
from rl_insight_tui.formats.model import EVERYTHING, Kind, Label

COMMUNICATION_DOMAIN = "communication"
# The range of a collective is named by a JSON object, or before there were domains, by a list.
_COLLECTIVE_RANGE = regex(r'(?:\{.*?\\?"opName\\?"\s*:\s*\\?"|comm:\s*)(Hccl\w+)')
_WORK = (Kind.COMPUTE, Kind.COMM, Kind.VENDOR_COMPUTE, Kind.VENDOR_COMM)

# aclnnAddmm_MatMulCommon_MatMulV2, trans_TransData_12, Conv2DBackpropFilter6_MemSet, ReduceSum7
_TYPED_NAME = regex(r"aclnn\w*_([A-Z][A-Za-z\d]*)|trans_([A-Za-z]+)_\d+|[A-Z][A-Za-z\d]*_(MemSet)")
_NUMBERED = regex(r"([A-Z][A-Za-z\d]*[A-UW-Za-z])\d+")


def mstx_range(message: str, is_communication: bool) -> tuple[str, Kind]:
    """Returns the range's name and kind. Those of collectives are no phases."""
    if collective := _COLLECTIVE_RANGE.match(message):
        return collective[1], Kind.COMM_ANNOTATION
    return message, Kind.COMM_ANNOTATION if is_communication else host_range_kind(message, Kind.ANNOTATION)


def unknown_time(labels: list[Label], problems: ProblemLog) -> list[tuple[int, int]]:
    if any(label.kind in _WORK for label in labels):
        return []
    message = (
        "the device's kernels were not recorded, as at level_none, so its states are unknown; profile the "
        "NPU at level0 or above (in verl, profiler.tool_config.npu.level=level0)"
    )
    problems.add("device_not_recorded", message, Severity.WARNING)
    return [EVERYTHING]


def operator_type(kernel_name: str) -> str | None:
    match = _TYPED_NAME.fullmatch(kernel_name) or _NUMBERED.fullmatch(kernel_name)
    return match[match.lastindex or 0] if match else None
