"""Reads a pickle of plain data, and refuses any other before a byte of it is interpreted.

Refusing globals is not enough: a large memo index makes `pickle` fill gigabytes, and nested tuples as a key
take for ever to hash. So the opcodes are checked first, and each tuple becomes a list, which is no key.
"""

import io
import pickle
import re
from typing import Any, NoReturn

# The opcodes of fixed length that build numbers, lists and dicts, the commonest first, and then one other.
_PLAIN = re.compile(
    rb"(?:[hKq].|[](eu}N\x88\x89as)\x94]|M..|[Jj]....|r..[\0-\x3f]\0|G........|\x80."
    rb"|\x8a(?:\x08........|\x07.......|\x06......|\x05.....|\x04....|\0))*+(.)",
    re.DOTALL,
)
_LENGTH_BYTES = {pickle.BINUNICODE: 4, pickle.SHORT_BINUNICODE: 1}
_TUPLES = (pickle.TUPLE, pickle.TUPLE1, pickle.TUPLE2, pickle.TUPLE3)


class NotPlain(ValueError):
    """The pickle holds more than numbers, texts, lists and dicts."""


class _Unpickler(pickle.Unpickler):
    persistent_load = list

    def find_class(self, module: str, name: str) -> NoReturn:
        raise NotPlain


def loads(data: bytes) -> Any:
    """Raises NotPlain, EOFError if the data is cut short, or any of pickle's errors."""
    pieces, start, at = list[bytes](), 0, 0
    while found := _PLAIN.match(data, at):
        code, at = found[1], found.end()
        if code in _TUPLES:
            pieces += data[start:at], pickle.BINPERSID
            start = at
        elif size_bytes := _LENGTH_BYTES.get(code):
            at += size_bytes + int.from_bytes(data[at : at + size_bytes], "little")
        elif code == pickle.FRAME:  # It only helps buffering, and its length would no longer fit.
            pieces.append(data[start : at - 1])
            start = at = at + 8
        elif code == pickle.STOP:
            return _Unpickler(io.BytesIO(b"".join([*pieces, data[start:at]]))).load()
        elif len(data) - at < 9:
            break
        else:
            raise NotPlain
    raise EOFError
