"""What the HTML report says of a log, and of captures with no steps."""

import json
import re

from tests import traces as t


def test_a_logs_report_divides_by_phase_and_marks_ceilings(cli, tmp_path):
    page, log = tmp_path / "page.html", t.SAMPLES / "verl_wandb"
    assert cli("export", log, "-o", page).status == 0
    text = page.read_text()
    assert ">gen 38%<" in text and ">compute 75%<" not in text
    assert {"MFU", "reward", "time a token"} <= set(re.findall("<h2>(.*?)</h2>", text))
    titles = [each["title"] for each in json.loads(re.search(r'/json">(.*?)</script>', text)[1])["findings"]]
    ceilings = [each["is_ceiling"] for each in cli.json("triage", log)["findings"]]
    assert ["at most" in title for title in titles] == ceilings and set(ceilings) == {True, False}


def test_two_windows_are_not_compared_by_their_lengths(cli, corpus, tmp_path):
    before, after = (corpus / f"public/nsys-sqlite/nsys-ai/mfu_2gpu_{n}.sqlite" for n in ("before", "after"))
    assert cli("diff", before, after, "-o", tmp_path / "diff.html").status == 0
    titles = re.findall("<h2>(.*?)</h2>", (tmp_path / "diff.html").read_text())
    assert "By op" in titles and "By phase" not in titles
