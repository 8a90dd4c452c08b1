"""A forgiving JSON parser, for the few events that a profiler's hand-written output gets wrong."""

import json
import re
from typing import Any

from rl_insight_tui.base.memo import regex

MAX_DEPTH = 100

_SPACE = regex(r"\s*", re.ASCII)
_SEPARATORS = regex(r"[\s,]*", re.ASCII)
_JUNK = regex(r"[^,{}]*")
_KEY = regex(r'"((?:[^"\\\n]|\\.){0,500})"\s*:\s*')
_BARE = regex(r'[^,{}\]\n"]*')
_NUMBER = regex(r"-?(?:0|[1-9]\d{0,30})(?:\.\d+)?(?:[eE][-+]?\d{1,2})?", re.ASCII)
_ESCAPE = regex(r'\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt])')
# A quote ends a string only when what follows could continue the enclosing container.
_AFTER_CLOSER = r'\s*+(?:,\s*+(?:["\[}\]]|\{\s*+["}]|$)|[}\]]|$)'
_END_IN_OBJECT = regex(r'"(?=\s*+(?:,\s*+"[^"\n]{0,500}"\s*+:|,?\s*+\}' + _AFTER_CLOSER + r"|,?\s*+$))")
_END_IN_ARRAY = regex(r'"(?=\s*+(?:,\s*+["{\[\d-]|,?\s*+\]' + _AFTER_CLOSER + r"|,?\s*+$))")
_VALID_STRING = regex(r'(?:[^"\\]++|\\.)*+', re.DOTALL)


class Digits(str):
    """A number kept as written, so that an epoch time loses no digit to a float."""


class _Unfinished(Exception):
    pass


def parse_object(text: str, start: int = 0) -> tuple[dict[str, Any], int | None]:
    """Returns the object that opens at `start`, and where it ends, or None there if it never closes."""
    parser = _Parser(text, start + 1)
    found: dict[str, Any] = {}
    try:
        parser.fill_object(found, 0)
    except _Unfinished:
        return found, None
    return found, parser.at


def dump(value: Any) -> str:
    """Returns valid JSON for what `parse_object` returned."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{dump(key)}:{dump(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(dump, value)) + "]"
    return value if isinstance(value, Digits) else json.dumps(value)


def _unescape(body: str) -> str:
    if "\\" not in body or "\\" in _ESCAPE.sub("", body):
        return body  # a writer that left one backslash bare escaped none: C:\work\new.py has no newline
    text = _ESCAPE.sub(lambda match: json.loads(f'"{match[0]}"'), body)
    # Joins surrogate pairs, and replaces the halves that have no partner.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class _Parser:
    def __init__(self, text: str, at: int) -> None:
        self.text, self.at = text, at

    def _take(self, pattern: re.Pattern[str]) -> str:
        match = pattern.match(self.text, self.at)
        assert match, "these patterns also match nothing"
        self.at = match.end()
        return match[0]

    def _next_char(self, skip: re.Pattern[str]) -> str:
        self._take(skip)
        if self.at >= len(self.text):
            raise _Unfinished
        return self.text[self.at]

    def fill_object(self, found: dict[str, Any], depth: int) -> None:
        while self._next_char(_SEPARATORS) != "}":
            key = _KEY.match(self.text, self.at)
            if not key:
                # Among an event's own fields, junk may be the rest of a number.
                if not depth or not self._take(_JUNK):
                    raise _Unfinished
                continue
            name = _unescape(key[1])
            if not depth and name in found:  # the text has run on into another object
                raise _Unfinished
            self.at = key.end()
            found[name] = self._value(_END_IN_OBJECT, depth)
        self.at += 1

    def _array(self, depth: int) -> list[Any]:
        items = []
        while (char := self._next_char(_SEPARATORS)) not in "]}":
            items.append(self._value(_END_IN_ARRAY, depth))
        self.at += char == "]"
        return items

    def _value(self, string_end: re.Pattern[str], depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise _Unfinished
        char = self._next_char(_SPACE)
        if char in '{["':
            self.at += 1
        if char == "{":
            inner: dict[str, Any] = {}
            self.fill_object(inner, depth + 1)
            return inner
        if char == "[":
            return self._array(depth + 1)
        if char == '"':
            return self._string(string_end)
        word = self._take(_BARE).strip()
        if self.at >= len(self.text):  # the rest of a number may be missing
            raise _Unfinished
        if _NUMBER.fullmatch(word):
            return Digits(word)
        return {"true": True, "false": False, "null": None, "": None}.get(word, word)

    def _string(self, string_end: re.Pattern[str]) -> str:
        start = self.at
        self._take(_VALID_STRING)
        end = string_end.match(self.text, self.at) or string_end.search(self.text, start)
        if not end:
            raise _Unfinished
        self.at = end.end()
        return _unescape(self.text[start : end.start()])
