import os
import shutil

import pytest

from agentctl.views.html.page import render
from agentctl_core import facts as f
from agentctl_core.effects import Record
from agentctl_core.events import durable
from agentctl_core.messages import Reply, ToolCall, ToolResult
from agentctl_core.pieces import Metered, Usage
from support.eventful import HOSTILE, eventful
from support.model import ScriptedModel, say, use
from support.user import User

pytestmark = pytest.mark.service
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None)
    assert program, "install Chromium, or name it in CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    with ScriptedModel() as model:
        user = User(tmp_path_factory.mktemp("page"), model)
        eventful(user, model, "s", pace=0.03, extra=HOSTILE)
        assert user("show", "s", "--html", "s.html").code == 0
        return user.workspace / "s.html"


@pytest.fixture
def visit(browser):
    """Whatever a test does, the page makes no request and reports no error."""
    tabs, trouble = [], []

    def open_page(path, **options):
        tab = browser.new_page(**{"viewport": {"width": 1400, "height": 1200}} | options)
        tab.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))
        tab.on("pageerror", lambda error: trouble.append(str(error)))
        tab.on("console", lambda message: trouble.append(message.text))
        tab.goto(path.as_uri())
        tab.trouble = trouble
        tabs.append(tab)
        return tab

    yield open_page
    for tab in tabs:
        tab.close()
    assert not trouble


def bars(tab, label):
    boxes = [bar.bounding_box() for bar in tab.locator(f".row:has(b:text-is('{label}')) .bar").all()]
    return [(box["x"], box["x"] + box["width"]) for box in boxes]


def phase(tab):
    return tab.locator("#phases [aria-current=true]").get_attribute("data-phase")


def test_markup_and_escapes_stay_text(visit, written):
    tab = visit(written)
    tab.click("#fold")
    spelt = HOSTILE.replace("\x1b", r"\x1b").replace("\x07", r"\x07").replace("\u202e", r"\u202e")
    for role in ("user", "assistant", "tool"):
        assert spelt in "".join(tab.locator(f".entry.{role}").all_inner_texts())
    tab.fill("#search", '<img src="missing.png"')
    assert tab.locator("mark").all_inner_texts() == ['<img src="missing.png"'] * 3
    assert (tab.locator("img").count(), tab.evaluate("window.ran")) == (0, None)


def test_the_policy_forbids_the_network(visit, written, model):
    tab = visit(written)
    assert (
        tab.evaluate("url => fetch(url, {mode: 'no-cors'}).then(() => 'sent', () => 'blocked')", model.url) == "blocked"
    )
    assert any("Content Security Policy" in line for line in tab.trouble)
    tab.trouble.clear()


def test_bars_overlap_as_the_work_did(visit, written):
    tab = visit(written)
    (first, second), stream, read = bars(tab, "reviewer"), bars(tab, "turn 1")[1], bars(tab, "read")[0]
    assert first[0] < second[1] and second[0] < first[1]
    assert stream[0] < read[0] < stream[1]
    assert bars(tab, "retry 1")[0][0] < stream[0] < first[0] < bars(tab, "decision")[0][0] < bars(tab, "crash")[0][0]


def test_by_keyboard(visit, written):
    tab = visit(written)
    for _ in range(3):
        tab.keyboard.press("Tab")
    seen = []
    for _ in range(4):
        tab.keyboard.press("ArrowDown")
        seen.append(phase(tab))
    assert seen == ["streaming", "retrying", "tool_detected", "executing"]
    assert tab.inner_text("#step").startswith("read · cart.py · ok")
    tab.keyboard.press("Enter")
    assert tab.locator(".entry.selected pre").last.is_visible()
    tab.keyboard.press("Space")
    assert not tab.locator(".entry.selected pre").last.is_visible()
    tab.focus("#charts")
    tab.keyboard.press("End")
    assert tab.inner_text("#turn") == "turn 5 · 4,200 in (3,700 cached) · 260 out · $0.0065"
    tab.focus("#seq")
    tab.keyboard.press("End")
    assert phase(tab) == "finished"
    tab.keyboard.type("/12 PASSED")
    assert tab.inner_text("#found").startswith("1 of") and tab.locator("mark").is_visible()


def test_light_dark_and_narrow(visit, written):
    light, dark = (
        visit(written, color_scheme="light"),
        visit(written, color_scheme="dark", viewport={"width": 360, "height": 700}),
    )
    colour = "getComputedStyle(document.body).backgroundColor"
    assert light.evaluate(colour) != dark.evaluate(colour)
    light.click("#theme")
    assert light.evaluate(colour) == dark.evaluate(colour)
    assert dark.evaluate("document.documentElement.scrollWidth") == 360


def long_session(turns):
    """Its second half runs a day later."""
    for turn in range(1, turns + 1):
        at, call = turn * 1000 + 86_400_000 * (turn > turns // 2), ToolCall(f"c{turn}", "read", {"path": f"{turn}.txt"})
        metered = Metered(Usage(100 + turn % 300, 20), 0.001)
        if turn in (1, turns // 2 + 1):
            yield at, f.RunStarted("", "p/m", turn > 1)
        yield at, f.TurnStarted("", turn)
        yield at, f.MessageStarted("", turn, f"m{turn}", "p/m", "turn")
        yield (
            at + 700,
            f.MessageCompleted("", f"m{turn}", "turn", "tool_use", Reply("p/m", "On.", calls=(call,)), metered),
        )
        yield at + 700, f.ToolStarted("", call.id, "read", call.input, "key", "read", 1)
        yield at + 900, f.ToolCompleted("", call.id, "read", ToolResult(f"Page {turn} of the book."), 200)


def test_a_long_session_draws_only_what_is_in_view_and_its_idle_day_is_short(visit, tmp_path):
    events = [durable("s", at, Record(fact, seq)) for seq, (at, fact) in enumerate(long_session(2000), 1)]
    (tmp_path / "long.html").write_text(render(events))
    tab = visit(tmp_path / "long.html")
    assert tab.locator("*").count() < 3000
    tab.uncheck("#zoom")
    assert tab.inner_text("#axis .idle") == "24h 00m idle"
    assert tab.locator(".gap").bounding_box()["width"] < tab.locator("#axis").bounding_box()["width"] / 10
    tab.focus("#waterfall")
    tab.keyboard.press("End")
    assert "2000.txt" in tab.inner_text("[aria-selected=true]") and "2000.txt" in tab.inner_text(".entry.selected")
    entry, view = (tab.locator(each).bounding_box() for each in (".entry.selected", "#transcript"))
    assert view["y"] < entry["y"] < view["y"] + view["height"]
    tab.fill("#search", "page 1234 of")
    assert tab.inner_text("#found") == "1 of 4,001"
    tab.focus("#waterfall")
    tab.keyboard.press("Enter")
    assert tab.input_value("#search") == "" and "Page 2000 of" in tab.inner_text(".entry.selected")
    tab.check("#zoom")
    assert tab.locator("#axis .tick").first.inner_text().startswith("24:33:")
    assert tab.locator("#totals dd").last.inner_text() == "$2.00"


def test_the_changes_are_shown_file_by_file_as_text(visit, user, model):
    command = "echo '<img src=x>' > note.txt; echo one > new.txt"
    model.will(use(("bash", {"command": command})), say("Done."))
    assert user("run", "--id", "s", "--snapshot", "--allow", "bash", "Go.").code == 0
    assert user("show", "s", "--html", "s.html").code == 0
    tab = visit(user.workspace / "s.html")
    tab.wait_for_selector("#changes pre .removed")
    assert tab.locator("#changes summary").all_text_contents() == ["new.txt+1-0", "note.txt+1-1"]
    assert tab.locator("#changes pre .added").all_text_contents() == ["+one", "+<img src=x>"]
