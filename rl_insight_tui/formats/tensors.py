"""The shapes and element types of tensors, in the spellings of torch, Ascend and NVTX."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, TypeAlias

import msgspec

from rl_insight_tui.base.memo import regex
from rl_insight_tui.base.text import printable

Shape: TypeAlias = tuple[int, ...]

_KEYS = ("Input Dims", "Input dims", "Input shapes", "Input type")
_MAX_SIZE = 2**40
_MAX_CHARACTERS = 2000
_LISTED = regex(r'[\d\s,;"]+', re.ASCII)
_TYPES = {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "dt_bf16": "bfloat16",
    "signed char": "int8",
    "unsigned char": "uint8",
    "int": "int32",
    "long int": "int64",
}

_SIZES_AND_SPELLINGS = {
    "bool": (1, ""),
    "int8": (1, "char,signed char,qint8"),
    "uint8": (1, "byte,unsigned char,quint8"),
    "int16": (2, "short,short int"),
    "uint16": (2, "unsigned short,short unsigned int"),
    "int32": (4, "int,qint32"),
    "uint32": (4, "unsigned int"),
    "int64": (8, "long,long int,long long"),
    "uint64": (8, "unsigned long,long unsigned int"),
    "int128": (16, ""),
    "float16": (2, "half,fp16"),
    "bfloat16": (2, "bfp16,bf16"),
    "float32": (4, "float,fp32"),
    "float64": (8, "double,fp64"),
    "complex32": (4, "complexhalf,complex<half>"),
    "complex64": (8, "complexfloat,complex<float>"),
    "complex128": (16, "complexdouble,complex<double>"),
}
_ELEMENT_TYPES = {
    spelling: (name, size_bytes)
    for name, (size_bytes, others) in _SIZES_AND_SPELLINGS.items()
    for spelling in filter(None, (name, *others.split(",")))
}
_ONE_BYTE_FLOAT = regex(r"(?:float8|fp8|hif8)\w{0,16}", re.ASCII)


def stated_inputs(args: Mapping[str, Any]) -> str:
    """Returns a key that is equal for calls with the same shapes and types, and far cheaper than those."""
    return repr([args.get(key) for key in _KEYS])


def input_shapes(args: Mapping[str, Any]) -> tuple[Shape, ...]:
    """Returns the shapes of a call's inputs.

    An input that is no tensor has an empty shape. With no shapes recorded, there are no inputs.
    """
    # One schema of Ascend's database has the shapes and the types in each other's column.
    for key in _KEYS:
        value = args.get(key)
        if shapes := _parsed(value[:_MAX_CHARACTERS]) if isinstance(value, str) else _checked(value):
            return shapes
    return ()


def input_types(args: Mapping[str, Any]) -> list[str]:
    for key in ("Input type", "Input Dims"):
        value = args.get(key)
        if isinstance(value, str) and not _parsed(value[:_MAX_CHARACTERS]):
            value = value.split(";")
        if isinstance(value, list) and value and all(isinstance(each, str) for each in value):
            return [_type_name(each) for each in value]
    return []


@lru_cache(maxsize=256)
def _type_name(text: str) -> str:
    name = text.strip().removeprefix("c10::").lower()
    return _TYPES.get(name) or printable(name[:40])


@lru_cache(maxsize=4096)
def _parsed(text: str) -> tuple[Shape, ...]:
    if _LISTED.fullmatch(text):
        return _checked([[int(size) for size in re.findall(r"\d+", part)] for part in text.split(";")])
    try:
        return _checked(msgspec.json.decode(text))
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return ()


def _checked(value: object) -> tuple[Shape, ...]:
    if not isinstance(value, list):
        return ()
    shapes = tuple(tuple(each) if _is_shape(each) else () for each in value)
    return shapes if any(shapes) else ()


def _is_shape(value: object) -> bool:
    return isinstance(value, list) and all(type(size) is int and 0 <= size < _MAX_SIZE for size in value)


def element_type(written: object) -> tuple[str, int] | tuple[None, None]:
    """Returns the name and the bytes of a type as torch, C++ or HCCL spells it."""
    spelling = written.lower().replace("c10::", "").replace("torch.", "") if isinstance(written, str) else ""
    if _ONE_BYTE_FLOAT.fullmatch(spelling):
        return spelling, 1
    return _ELEMENT_TYPES.get(spelling, (None, None))


def message_bytes(elements: int | None, element_bytes: int | None) -> int | None:
    if elements is None or element_bytes is None or elements * element_bytes >= 2**63:
        return None
    return elements * element_bytes
