"""The element types of messages, under one spelling for all vendors."""

import re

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
_TYPES = {
    spelling: (name, size_bytes)
    for name, (size_bytes, others) in _SIZES_AND_SPELLINGS.items()
    for spelling in filter(None, (name, *others.split(",")))
}
_ONE_BYTE_FLOAT = re.compile(r"(?:float8|fp8|hif8)\w{0,16}", re.ASCII)


def element_type(written: object) -> tuple[str, int] | tuple[None, None]:
    """The name and the bytes of a type as torch, C++ or HCCL spells it."""
    spelling = written.lower().replace("c10::", "").replace("torch.", "") if isinstance(written, str) else ""
    if _ONE_BYTE_FLOAT.fullmatch(spelling):
        return spelling, 1
    return _TYPES.get(spelling, (None, None))


def message_bytes(elements: int | None, element_bytes: int | None) -> int | None:
    if elements is None or element_bytes is None or elements * element_bytes >= 2**63:
        return None
    return elements * element_bytes
