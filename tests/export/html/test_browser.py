"""The page in a real browser: by mouse, touch and keyboard, on a phone, on paper, and with no width."""

import re

import pytest

from tests import traces as t
from tests.export.html.conftest import NAMES

GPU, LOG = t.SAMPLES / "verl_gpu" / "profile", t.SAMPLES / "verl_wandb"
A4_PX = 718  # between margins of 1 cm
# Whatever reaches past the window, or is cut off by the box around it.
_OVERFLOWING = """() => [...document.querySelectorAll("html, .table, .key, .bar, .chart, .timeline")]
    .filter((each) => each.scrollWidth > each.clientWidth + 1).map((each) => each.outerHTML.slice(0, 80))"""


def shown_seconds(page):
    return [float(time) for time in re.findall(r"([\d.]+) s", page.inner_text(".range"))]


def reading(page, within=".timeline"):
    return page.locator(f"{within} .reading").first.inner_text()


def lane_point(page, lane, lanes=16):
    """The middle of a lane on the screen, while no lane is open."""
    page.locator(".scroller").scroll_into_view_if_needed()
    box = page.locator(".scroller").bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + 40 + (lane + 0.5) * (box["height"] - 40) / lanes


@pytest.fixture
def many_ranks(tmp_path):
    """64 ranks, each with kernels of 40 long names."""
    for rank in range(64):
        kernels = [t.kernel(100 + 20 * n, 115 + 20 * n, f"kernel_{n}_{'x' * 60}") for n in range(40)]
        events = [t.annotation("update_actor", 100, 900), *kernels]
        t.write_trace(tmp_path / "run" / f"rank{rank}.json", events, rank=rank, world=64)
    return tmp_path / "run"


def test_a_finding_leads_to_the_event_and_the_gap_that_it_names(cli, write_page, visit):
    sql = "SELECT duration_ns FROM events WHERE lane = 'r7' AND name = 'aten::_pin_memory'"
    took = f"{max(row['duration_ns'] for row in cli.rows('query', sql, GPU)) / 1e9:.2f} s"
    page = visit(write_page("export", GPU))
    whole, button = shown_seconds(page), page.locator(".findings li", has_text="stall").locator("button")
    button.click()
    start, end = shown_seconds(page)
    assert end - start == pytest.approx(1.5 * 2.5, abs=0.1)  # the planted stall, with its margins
    assert reading(page).startswith("r7") and f"idle gap {took}" in reading(page)
    assert f"aten::_pin_memory {took}" in {each["text"] for each in page.evaluate("drawn")}
    assert button.get_attribute("aria-pressed") == "true" and "stall" in page.inner_text(".chosen")
    button.click()
    assert shown_seconds(page) == whole and button.get_attribute("aria-pressed") == "false"


def test_the_mouse_points_zooms_and_pans(write_page, visit):
    page = visit(write_page("export", GPU))
    whole, (x, y) = shown_seconds(page), lane_point(page, 4)
    page.mouse.move(x - 100, y)
    assert re.match(r"r4 .*step 2 · gen", reading(page))
    page.get_by_label("Zoom in").click()
    zoomed = shown_seconds(page)
    assert zoomed[1] - zoomed[0] == pytest.approx((whole[1] - whole[0]) / 2, abs=1)
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x - 200, y, steps=3)
    page.mouse.up()
    assert shown_seconds(page)[0] > zoomed[0] + 3
    page.get_by_text("Whole run", exact=True).click()
    assert shown_seconds(page) == whole


def test_the_keyboard_alone_reaches_the_timeline_a_finding_a_chart_and_every_row(write_page, visit):
    page = visit(write_page("export", GPU))

    def tab_to(selector):
        for _ in range(60):
            page.keyboard.press("Tab")
            if page.evaluate("(selector) => document.activeElement.matches(selector)", selector):
                return
        raise AssertionError(f"Tab never reaches {selector}")

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    tab_to(".scroller")
    press("0", *["ArrowDown"] * 7, "i")
    assert reading(page).startswith("r7") and "idle gap" in reading(page)
    press("f", "Enter", "ArrowDown")
    assert "stream" in reading(page) and shown_seconds(page)[1] - shown_seconds(page)[0] < 20
    tab_to(".findings button")
    press("Enter")
    assert "long tail" in page.inner_text(".chosen") and reading(page).startswith("r4")
    tab_to(".plot")
    press("Home", "ArrowRight")
    assert reading(page, ".chart").startswith("step 2: 29.5 s")
    tab_to("[aria-expanded]")
    press("Enter")
    assert page.evaluate(
        "[...document.activeElement.previousSibling.querySelectorAll('tr')].at(-1).offsetHeight"
    )


def test_a_phone_shows_everything_and_answers_taps_and_pinches(write_page, visit):
    page = visit(write_page("export", GPU), 390, has_touch=True, is_mobile=True)
    assert page.evaluate(_OVERFLOWING) == []
    # A label of the bar is whole, or else on the hidden second line.
    cut = """[...document.querySelectorAll(".bar b")].filter((label) => {
        const own = label.getBoundingClientRect(), part = label.parentNode.getBoundingClientRect();
        return own.top < part.bottom - 1 && own.width > part.width }).length"""
    assert page.evaluate(cut) == 0 and "launch 2.45 s" in page.inner_text(".bar .key")
    whole, (x, y) = shown_seconds(page), lane_point(page, 2)
    screen = page.context.new_cdp_session(page)
    for kind, apart in (("touchStart", 25), *(("touchMove", px) for px in (40, 70, 100)), ("touchEnd", 0)):
        fingers = [{"x": x + side * apart, "y": y, "id": side + 1} for side in (-1, 1) if apart]
        screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    start, end = shown_seconds(page)
    assert end - start < (whole[1] - whole[0]) / 2
    page.touchscreen.tap(x, y)
    page.locator(".timeline .reading", has_text=re.compile("^r2 ")).wait_for(timeout=5000)


def test_paper_has_every_lane_and_column_in_dark_ink(write_page, visit, many_ranks):
    page = visit(write_page("export", many_ranks), color_scheme="dark")
    assert page.pdf(format="A4").startswith(b"%PDF")
    printed = [each for each in page.evaluate("drawn") if each["isPrinted"]]
    assert {f"▸ r{rank}" for rank in range(64)} <= {each["text"] for each in printed}
    assert all(max(bytes.fromhex(each["colour"][1:])) < 128 for each in printed)
    page.set_viewport_size({"width": A4_PX, "height": 1000})
    page.emulate_media(media="print")
    assert page.evaluate(_OVERFLOWING) == []
    assert page.locator("#lanes-over-all-that-was-captured tbody tr:visible").count() == 64
    assert page.locator(".printed canvas").last.bounding_box()["width"] <= A4_PX
    swatch = "getComputedStyle(document.querySelector('.swatch')).printColorAdjust"
    assert page.evaluate(swatch) == "exact" and not page.locator("button:visible").count()


def test_every_row_and_lane_is_within_reach(write_page, visit, many_ranks):
    page = visit(write_page("export", many_ranks))
    for section, rows in (("#ops", 40), ("#lanes-over-all-that-was-captured", 64)):
        page.locator(f"{section} button").first.click()
        assert page.locator(f"{section} table").first.locator("tbody tr:visible").count() == rows
    page.focus(".scroller")
    for _ in range(63):
        page.keyboard.press("ArrowDown")
    assert reading(page).startswith("r63") and "▸ r63" in {each["text"] for each in page.evaluate("drawn")}


def test_a_page_with_no_width_waits_until_it_has_one(write_page, visit, tmp_path):
    file = write_page("export", GPU)
    for width in (120, 40):
        assert len(visit(file, width).evaluate("drawn")) < 500
    frame = f'<details><summary>Report</summary><iframe src="{file.name}" width="900"></iframe></details>'
    page = visit(t.write(tmp_path / "outer.html", f'<meta charset="utf-8">{frame}'))
    page.click("summary")
    page.frame_locator("iframe").locator(".range", has_text="78").wait_for(timeout=10_000)


def test_charts_have_ticks_fill_the_width_and_give_the_logged_values(cli, write_page, visit):
    logged = {row["name"]: row["value"] for row in cli.rows("metrics", LOG, "--steps", "40")}
    page = visit(write_page("export", LOG))
    for title, value in (
        ("time by step", f"{logged['timing_s/step']:.1f} s"),
        ("response max", f"{logged['response_length/max']:,.0f} tokens"),
    ):
        chart = page.locator(".chart", has_text=title).first
        box = chart.locator(".plot").bounding_box()
        chart.locator(".plot").hover(position={"x": box["width"] * 39.5 / 60, "y": 50})
        assert chart.locator(".reading").inner_text().startswith(f"step 40: {value}")
        assert chart.locator(".x").count() >= 6 and chart.locator(".y").count() >= 2
    assert page.locator(".stacked .plot").bounding_box()["width"] > 1100
    page.locator(".findings li", has_text="step 45").locator("button").click()
    assert reading(page, ".stacked").startswith("step 45") and page.locator(".band").count() == 1


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_no_cause_has_the_colour_of_a_phase(write_page, visit, scheme):
    page = visit(write_page("export", GPU), color_scheme=scheme)
    colours = "(all) => all.map((each) => getComputedStyle(each).backgroundColor)"
    causes, phases = (page.locator(f"{each} .swatch").evaluate_all(colours) for each in (".bar", ".timeline"))
    assert len(set(causes)) > 3 and len(set(phases)) > 3 and not set(causes) & set(phases)
    hours = (
        visit(write_page("export", LOG), color_scheme=scheme)
        .locator("#the-job .swatch")
        .evaluate_all(colours)
    )
    assert hours and not set(hours) & {*causes, *phases}
    paper = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (paper == "rgb(255, 255, 255)") == (scheme == "light")


def test_names_stay_text(write_page, visit, odd_names):
    page = visit(write_page("export", odd_names))
    page.locator(".scroller").hover(position={"x": 300, "y": 50})
    assert all(name in page.locator(".timeline .key").first.text_content() for name in NAMES)
    assert "<b id=host>" in reading(page) and not page.locator("img, #host").count()
