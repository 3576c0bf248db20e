"""Open a report in Chromium."""

import shutil
from contextlib import contextmanager

from needs import require
from playwright.sync_api import sync_playwright

PHONE = {"width": 390, "height": 844}
LAPTOP = {"width": 1280, "height": 720}
CUT_NUMBERS = """() => [...document.querySelectorAll(".scroll")].flatMap((scroll) => {
    const { right } = scroll.getBoundingClientRect();
    return [0, 1e6].flatMap((left) => {
        scroll.scrollLeft = left;
        const stub = scroll.querySelector("tbody tr > :first-child").getBoundingClientRect().right;
        return [...scroll.querySelectorAll("td:not(:first-child)")].filter((cell) => {
            const range = document.createRange();
            range.selectNodeContents(cell);
            const text = range.getBoundingClientRect();
            return [stub, right].some((edge) => text.left < edge - 1 && text.right > edge + 1);
        }).map((cell) => cell.textContent);
    });
})"""
"""Finds the cells whose text an edge cuts, with each table scrolled to either end."""


@contextmanager
def started():
    require(program := shutil.which("chromium"), "chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


@contextmanager
def opened(browser, file, viewport=LAPTOP, stopped_clock=False, **options):
    """Yield the page. Fail if it logs an error, such as a breach of its policy, or asks for any other file."""
    context = browser.new_context(viewport=viewport, offline=True, **options)
    context.set_default_timeout(120_000)
    page = context.new_page()
    page.faults = []
    page.on("pageerror", lambda error: page.faults.append(str(error)))
    page.on("console", lambda message: page.faults.append(message.text))
    page.on("request", lambda request: request.url == file.as_uri() or page.faults.append(request.url))
    if stopped_clock:
        page.clock.install(time=0)
        page.clock.pause_at(1000)
    page.goto(file.as_uri())
    yield page
    context.close()
    assert page.faults == [], page.faults


def figure_of(page, name):
    """Open a figure's fold, scroll to it, and return it once it is drawn."""
    figure = page.locator(f"figure[id$='{name}']").first
    figure.evaluate("figure => { figure.closest('details')?.setAttribute('open', ''); figure.scrollIntoView(); }")
    figure.locator("svg.marks").wait_for()
    return figure


def marks_in(figure, kind):
    """Return the data of each `line`, `area`, `symbol` or `text` that is drawn, with its place on the screen."""
    return figure.evaluate(
        """(figure, kind) => [...figure.querySelectorAll(`.role-mark.mark-${kind} > :not(.dot)`)].map((node) => {
            const items = ["line", "area"].includes(kind) ? node.__data__.mark.items : [node.__data__];
            return items.map(({ x, y, datum }) => {
                const place = new DOMPoint(x, y).matrixTransform(node.parentNode.getScreenCTM());
                return { ...datum, left: place.x, top: place.y, dim: node.classList.contains("dim") };
            });
        })""",
        kind,
    )
