"""What the names of torch's operators and frames mean: which multiply matrices, and which only allocate."""

from functools import lru_cache
from math import prod
from typing import NamedTuple

from rl_insight_tui.base.memo import regex
from rl_insight_tui.formats.tensors import Shape

OPERATOR_PREFIX = "aten::"
# Nearly every block comes from one of these, so the operator that called it says more.
ALLOCATES = regex(r"aten::(?:(?:new_)?empty(?:_like|_strided)?|resize_(?:as_)?)")
LIBRARY_FRAME = regex(r"<built-in |nn\.Module: |aten::|(?:.*-packages/)?torch(?:_npu)?/")

# Which input is the left matrix. The right one follows it.
_PRODUCTS = {
    "mm": 0,
    "bmm": 0,
    "_scaled_mm": 0,
    "_int_mm": 0,
    "addmm": 1,
    "baddbmm": 1,
    "_addmm_activation": 1,
}
# These usually call one of the above, which then counts instead. On Ascend they launch the kernel themselves.
_WRAPPERS = {"matmul": 0, "linear": 0}
_LEFT_INPUT = {f"aten::{name}": left for name, left in (_PRODUCTS | _WRAPPERS).items()}
TYPED_PRODUCT = regex(r"(?:Batch)?MatMul(?:V\d)?")  # as Ascend names the types of its kernels


class Product(NamedTuple):
    m: int
    n: int
    k: int
    batch: int


@lru_cache(maxsize=4096)
def product_of(name: str, shapes: tuple[Shape, ...]) -> Product | None:
    """Returns the product's sizes, or None unless the inputs' shapes fit in exactly one way."""
    first = _LEFT_INPUT.get(name, 0)
    left, right = (*shapes[first : first + 2], (), ())[:2]
    if len(left) < 2 or len(right) < 2:
        return None
    if name not in _LEFT_INPUT:  # a kernel lists its inputs as they are stored, either of them transposed
        if len(left) > 3 or len(right) > 3:  # tiled
            return None
        turned = ((shape, (*shape[:-2], shape[-1], shape[-2])) for shape in (left, right))
        lefts, rights = turned
        fits = {_product(one, other) for one in lefts for other in rights} - {None}
        return fits.pop() if len(fits) == 1 else None
    return _product(left, right[::-1] if name == "aten::linear" else right)


def _product(left: Shape, right: Shape) -> Product | None:
    if left[-1] != right[-2] or prod(left) * prod(right) >= 2**100:
        return None
    if len(right) == 2:
        found = Product(prod(left[:-1]), right[-1], left[-1], 1)
    else:
        width = max(len(left), len(right))
        outer = ((1,) * (width - len(shape)) + shape[:-2] for shape in (left, right))
        found = Product(left[-2], right[-1], left[-1], prod(map(max, *outer)))
    return found if max(found) < 2**62 else None


def is_product(name: str) -> bool:
    return name in _LEFT_INPUT


def left_input(name: str) -> int:
    return _LEFT_INPUT.get(name, 0)


def wraps_a_product(name: str) -> bool:
    return name.removeprefix(OPERATOR_PREFIX) in _WRAPPERS
