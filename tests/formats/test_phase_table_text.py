"""Phase tables as people and spreadsheets write them."""

import csv
import io

import pytest
from hypothesis import given, settings, strategies as st

from rl_insight_tui.base.problems import InputError
from rl_insight_tui.formats.io.table_rows import _csv_rows
from tests.formats.reading import read
from tests.traces import write

HEADER = "name,rank_id,start_time_ms,end_time_ms,step\n"


def table(tmp_path, text, encoding="utf-8"):
    found = read(write(tmp_path / "t.csv", (HEADER + text).encode(encoding)))
    return [row for each in found.recordings for row in each.recorded], found.problems


@pytest.mark.parametrize(("names", "encoding"), [(("采样", "训练"), "gbk"), (("thé", "thè"), "latin-1")])
def test_other_encodings_are_named_and_names_stay_apart(tmp_path, names, encoding):
    rows, problems = table(tmp_path, f"{names[0]},0,1,2,1\n{names[1]},0,3,4,1\n", encoding)
    assert rows[0].name != rows[1].name
    assert "not UTF-8, first at line 2" in problems["not_utf8"].message


def test_wide_text_with_no_mark_is_named(tmp_path):
    with pytest.raises(InputError, match="not UTF-8"):
        table(tmp_path, "a,0,1,2,1\n", "utf-16-le")


def test_a_name_may_start_with_a_hash_but_a_comment_is_no_row(tmp_path):
    rows, problems = table(tmp_path, "# by hand, on Monday\n#1 tools,0,1,2,1\n")
    assert ([row.name for row in rows], problems) == (["#1 tools"], {})


@pytest.mark.parametrize("stray", [{0}, {1, 2}, {0, 150}, {299}])
def test_a_stray_quote_costs_no_row(tmp_path, stray):
    rows, problems = table(tmp_path, "".join('"' * (n in stray) + f"a,0,{n},{n + 1},1\n" for n in range(300)))
    assert [(row.name, row.start_ns) for row in rows] == [("a", n * 10**6) for n in range(300)]
    assert problems["stray_quote"].count == len(stray)


@pytest.mark.parametrize("step", ["10", "10.0", "step_10", "global_step10", "Step 10", "#10"])
def test_steps_may_have_a_name(tmp_path, step):
    rows, problems = table(tmp_path, f"a,rank0,1,2,{step}\n")
    assert (rows[0].step, problems) == (10, {})


@pytest.mark.parametrize("step", ["warm-up", "1.5", "-1", "epoch2_step3"])
def test_a_step_that_is_no_number_is_named(tmp_path, step):
    rows, problems = table(tmp_path, f"a,0,1,2,{step}\n")
    assert (rows[0].step, list(problems)) == (None, ["bad_step"])


@pytest.mark.parametrize("time", ["1,234,567.5", "1.234.567,5", "1\xa0234\xa0567,5", "1234567.5 ms"])
def test_thousands_and_units(tmp_path, time):
    assert table(tmp_path, f'a,0,1,"{time}",1\n')[0][0].end_ns == 1_234_567_500_000


def test_an_ambiguous_comma_is_not_guessed(tmp_path):
    assert list(table(tmp_path, 'a,0,1,"1,234",1\n')[1]) == ["bad_row"]


def unexpected(kind, message):
    pytest.fail(message)


CELLS = st.text('ab ,"\n#;', max_size=6).map(lambda text: "x" + text)


@settings(max_examples=200)
@given(st.lists(st.tuples(CELLS, st.integers(0, 99).map(str), CELLS), max_size=4))
def test_whatever_the_csv_module_writes_is_read_back(rows):
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows([("name", "end", "note"), *rows])
    found = _csv_rows(iter(text.getvalue().splitlines(True)), "end", unexpected, unexpected)
    assert [tuple(row.values()) for row in found] == rows
