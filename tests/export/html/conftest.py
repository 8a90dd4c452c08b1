import itertools
import shutil

import pytest

from tests import traces as t

NAMES = ["</script><img src=x><!--", '=HYPERLINK("x") & {{ 7 * 7 }}', " @SUM(1)", "-1+1'\""]
_FLAGS = "--disable-gpu --disable-quic --no-first-run --disable-background-networking"
_FLAGS += " --disable-component-update --disable-sync"
# Notes each text that a canvas draws, with its colour and whether the canvas is one for paper.
_SPY = """
window.drawn = [];
const fillText = CanvasRenderingContext2D.prototype.fillText;
CanvasRenderingContext2D.prototype.fillText = function (text, ...rest) {
  drawn.push({ text, colour: this.fillStyle, isPrinted: !!this.canvas.closest(".printed") });
  fillText.call(this, text, ...rest);
};
"""


@pytest.fixture
def odd_names(tmp_path):
    events = [t.annotation(name, 100 * n, 100 * n + 90) for n, name in enumerate(NAMES, 1)]
    return t.write_trace(tmp_path / "trace.json", [*events, t.kernel(100, 145, NAMES[0])], host="<b id=host>")


@pytest.fixture
def write_page(cli, tmp_path):
    """Runs a command that writes a page, and returns the file."""
    numbers = itertools.count()

    def write(*command, status=0):
        file = tmp_path / f"page{next(numbers)}.html"
        assert cli(*command, "-o", file).status == status, cli.err
        return file

    return write


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("no chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=program, args=_FLAGS.split())
        yield launched
        launched.close()


@pytest.fixture
def visit(browser):
    """Opens a file. The test fails if the page raises, is refused anything by its policy, or fetches."""
    pages, faults = [], []

    def open_file(file, width=1300, **options):
        pages.append(page := browser.new_page(viewport={"width": width, "height": 900}, **options))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith("file:") or faults.append(request.url))
        page.add_init_script(_SPY)
        page.goto(file.as_uri())
        return page

    yield open_file
    for page in pages:
        page.close()
    assert not faults
