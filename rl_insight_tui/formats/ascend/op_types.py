"""The vendor's operator type, which every form of an Ascend capture repeats in a kernel's name."""

import re

# aclnnAddmm_MatMulCommon_MatMulV2, trans_TransData_12, Conv2DBackpropFilter6_MemSet, ReduceSum7
_TYPED_NAME = re.compile(r"aclnn\w*_([A-Z][A-Za-z\d]*)|trans_([A-Za-z]+)_\d+|[A-Z][A-Za-z\d]*_(MemSet)")
_NUMBERED = re.compile(r"([A-Z][A-Za-z\d]*[A-UW-Za-z])\d+")


def operator_type(kernel_name: str) -> str | None:
    match = _TYPED_NAME.fullmatch(kernel_name) or _NUMBERED.fullmatch(kernel_name)
    return match[match.lastindex or 0] if match else None
