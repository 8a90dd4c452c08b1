"""The streaming splitter and the repair path, against a plain reading of the clean text."""

import json

import msgspec
import pytest
from hypothesis import given, settings, strategies as st

from rl_insight_tui.base.problems import InputError
from rl_insight_tui.formats.io import json_repair, json_runs
from tests import traces as t
from tests.fuzz.splitter import split

LOOK_ALIKES = ['},{"ph":"X","ts":1}', '},\n  {\n    "ph": "X"', "},{", "]}", '"traceEvents":[', "\\", "核"]
NAMES = st.lists(st.sampled_from(LOOK_ALIKES) | st.text(max_size=4), max_size=3).map("".join)
VALUES = st.recursive(
    NAMES | st.integers(0, 99) | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["ph", "name", "a"]), inner),
    max_leaves=6,
)
EVENTS = st.lists(
    st.builds(lambda name, value: t.kernel(10, 20, name, extra=value), NAMES, VALUES), max_size=9
)
STYLES = st.sampled_from([{}, {"indent": 2}, {"separators": (",", ":")}, {"sort_keys": True}])
CHUNKS = st.integers(1, 400)
CLEAN = [t.kernel(10 * n, 10 * n + 5, f"k{n}", shape=[[n, 2]], note="x") for n in range(1, 13)]


def document(events, **style):
    return json.dumps({"a": 1, "traceEvents": events, "z": [2]}, ensure_ascii=False, **style).encode()


def timing(events):
    return [(event["ts"], event["dur"]) for event in events]


@settings(max_examples=150)
@given(EVENTS, STYLES, CHUNKS)
def test_a_valid_trace_equals_a_plain_reading_at_any_chunk_size(events, style, chunk):
    found = split(document(events, **style), chunk)
    assert (found.events, found.problems, found.partial) == (events, {}, False)
    assert (found.metadata["a"], found.metadata["z"]) == (1, [2])


@pytest.mark.parametrize("style", [{}, {"indent": 1}, {"sort_keys": True}])
def test_every_cut_keeps_exactly_the_whole_events(style):
    text = document(CLEAN[:4], **style)
    ends, at = [], text.index(b"[")
    for _ in range(4):
        at = json.JSONDecoder().raw_decode(text.decode(), text.index(b"{", at))[1]
        ends.append(at)
    for size in range(text.index(b"[") + 1, len(text)):
        found = split(text[:size], 97)
        assert found.events == CLEAN[: sum(end <= size for end in ends)], size
        assert found.partial and "truncated" in found.problems, size


@settings(max_examples=400)
@given(STYLES, CHUNKS, st.integers(0, 10**6), st.integers(0, 20), st.text('"\\{}[],:\0\xff\n1x ', max_size=4))
def test_byte_damage_stays_local_and_is_reported(style, chunk, place, removed, inserted):
    text = document(CLEAN, **style)
    first = text.index(b"[") + 1
    at = first + place % (text.rindex(b'"z"') - first)
    text = text[:at] + inserted.encode("latin-1") + text[at + removed :]
    found = split(text, chunk)
    assert sum(event in found.events for event in CLEAN) >= len(CLEAN) - 2
    if len(found.events) < len(CLEAN):
        assert found.problems
    assert found.events == split(text, len(text)).events


@pytest.mark.parametrize("style", [{}, {"indent": 2}, {"separators": (",", ":")}, {"sort_keys": True}])
@pytest.mark.parametrize("chunk", [7, 10**6])
@pytest.mark.parametrize(
    ("written", "name"),
    [
        (b'say "hi" twice', 'say "hi" twice'),
        (b'ends with "', 'ends with "'),
        (b'd["a"], e["b"]', 'd["a"], e["b"]'),
        (b'f("a", "b")', 'f("a", "b")'),
        (b"C:\\work\\new.py", "C:\\work\\new.py"),
        (b"folder\\", "folder\\"),
        (b"two\nlines", "two\nlines"),
        (b"\x01\x1b[2J", "\x01\x1b[2J"),
        (b"\xff\xe6\xa0\xb8", "\ufffd核"),
        (b"\\ud800", "\ufffd"),
        (b'a"},\n{b', 'a"},\n{b'),
        (b'a},{"ph":"X","ts":1', None),
    ],
)
def test_damaged_names_are_repaired(written, name, chunk, style):
    text = document(CLEAN, **style)
    for clean in (b'"k1"', b'"k5"', b'"k6"', b'"k12"'):
        text = text.replace(clean, b'"' + written + b'"')
    found = split(text, chunk)
    if name is None:  # no reading of this is certain, so the neighbours must be safe and the damage named
        assert [event for event in CLEAN if event in found.events] == CLEAN[1:4] + CLEAN[6:11]
        assert found.problems
    else:
        assert timing(found.events) == timing(CLEAN)
        assert (found.events[4]["name"], found.problems) == (name, {"repaired_event": 4})


@pytest.mark.parametrize("style", [{}, {"indent": 2}, {"separators": (",", ":")}])
@pytest.mark.parametrize(
    "value",
    [
        *(b"inf", b"-inf", b"nan", b"NaN", b"N/A", b"", b"1,", b"[1,]", b"(1, 2)", b'"a"b"', b'"open'),
        *(b"[[1", b"{", b"1}", b'1 "b": 2', pytest.param(b"[" * 5000 + b"]" * 5000, id="deep")),
    ],
)
def test_a_damaged_argument_never_costs_the_timing(value, style):
    found = split(document(CLEAN, **style).replace(b'"x"', value), 501)
    assert timing(found.events) == timing(CLEAN)
    assert (found.problems, found.partial) == ({"repaired_event": len(CLEAN)}, False)


def test_a_trailing_comma_and_damaged_keys_around_the_list():
    head = b'{"INFO": ["ran "x" here"], "a": 1, "traceEvents": '
    found = split(head + json.dumps(CLEAN).encode()[:-1] + b',], "path": "C:\\x", "z": 2,}', 50)
    assert (found.events, found.metadata["a"], found.metadata["z"], found.partial) == (CLEAN, 1, 2, False)


def test_a_block_of_zeros_is_a_loss_even_inside_a_name():
    text = document(CLEAN)
    start, end = text.index(b"k3") + 1, text.index(b"k7") + 1
    found = split(text[:start] + bytes(end - start) + text[end:], 64)
    assert (found.events, found.partial) == (CLEAN[:2] + CLEAN[7:], True)


def test_text_after_the_trace_is_named_and_padding_is_not():
    assert split(document(CLEAN) + bytes(99), 64).problems == {}
    found = split(document(CLEAN) + b"\nKilled\n", 64)
    assert (found.events, found.problems, found.partial) == (CLEAN, {"trailing_text": 1}, False)


def test_the_work_of_repair_is_linear(monkeypatch):
    parsed = []
    parse = json_repair.parse_object
    monkeypatch.setattr(json_repair, "parse_object", lambda text: parsed.append(len(text)) or parse(text))
    for value in (b"N/A", b'"open', b"[[1"):
        text = document(CLEAN * 50, separators=(",", ":")).replace(b'"x"', value)
        parsed.clear()
        assert len(split(text, len(text)).events) == 600
        assert sum(parsed) < 20 * len(text)


def test_size_limits(monkeypatch):
    monkeypatch.setattr(json_runs, "MAX_EVENT_BYTES", 2000)
    monkeypatch.setattr(json_runs, "MAX_METADATA_BYTES", 2000)
    found = split(document([*CLEAN, t.kernel(1, 2, "n" * 9000), *CLEAN]), 100)
    assert (found.events, found.problems) == (CLEAN, {"over_limit": 1})
    with pytest.raises(InputError, match="limit"):
        split(msgspec.json.encode({"a": "n" * 9000, "traceEvents": CLEAN}), 100)


@pytest.mark.parametrize("junk", [b"]", b'{"traceEvents":['])
def test_endless_lists_are_refused(junk):
    found = split(document(CLEAN).rpartition(b'], "z"')[0] + junk * 9000, 4096)
    assert (found.events, found.problems["over_limit"]) == (CLEAN, 1)
