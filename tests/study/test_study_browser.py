"""The study page in a real Chromium."""

import json
import os
import signal
import subprocess
import sys
import time
from itertools import takewhile
from urllib.parse import urlsplit

import pytest
import study_support
from chromium import CHROMIUM, FLAGS, at, begin, press
from playwright.sync_api import expect
from study_support import Visitor, make_items, make_task, saved, start

from mapreason import study
from mapreason.study._tasks.task import Task


@pytest.fixture
def link(tmp_path):
    with start(make_task(tmp_path), tmp_path, people=1) as server:
        yield server.links["link-01"]


def test_a_whole_sitting_by_keyboard_with_a_pause_and_a_return(page, tmp_path):
    name = "<img src=x> Ada"
    items = make_items(tmp_path, range(2)).assign(question="<b>Which?</b>")
    task = study.ChoiceTask("Which way?", ["<i>Look.</i>"], items, make_items(tmp_path, [900]))
    with start(task, tmp_path) as server:
        page.goto(server.url)
        page.get_by_label("Name").fill(name)
        page.keyboard.press("Enter")
        expect(page.get_by_text("<i>Look.</i>")).to_be_visible()
        expect(page.get_by_text(f"You are {name}.")).to_be_visible()
        page.keyboard.press("Enter")
        at(page, "Practice 1 of 1")
        page.keyboard.press("b")
        expect(page.get_by_text("You chose B. The answer is A.")).to_be_visible()
        page.keyboard.press("Enter")
        press(page, "Begin")
        assert at(page, "Item 1 of 2") == "<b>Which?</b>"
        press(page, "Pause after this one")
        page.keyboard.press("Shift+C")
        expect(page.get_by_text("You have answered 1 of 2.")).to_be_visible()

        page.goto(server.url)
        expect(page.get_by_label("Name")).to_have_value(name)
        press(page, "Continue")
        expect(page.get_by_text("You have answered 1 of 2.")).to_be_visible()
        press(page, "Continue")
        at(page, "Item 2 of 2")
        page.keyboard.press("a")
        expect(page.get_by_text("Thank you")).to_be_visible()
    answers = saved(tmp_path)
    assert answers["response"].tolist() == ["B", "C", "A"]
    assert set(answers["person"]) == {name} and set(answers["input"]) == {"keyboard"}
    assert not answers["reshown"].any()


def test_shortcuts_held_keys_and_double_clicks_answer_nothing_extra(page, link, tmp_path):
    begin(page, link)
    for keys in ("Control+a", "Alt+a", "Meta+a", "z"):
        page.keyboard.press(keys)
    page.keyboard.down("b")
    at(page, "Item 2 of 4")
    page.keyboard.down("b")  # still held, so a repeat
    page.keyboard.up("b")
    page.get_by_role("button", name="C", exact=True).dblclick()
    at(page, "Item 3 of 4")
    page.mouse.down(click_count=2)  # the late second half of a slow double click
    page.mouse.up(click_count=2)
    press(page, "A")
    at(page, "Item 4 of 4")
    assert saved(tmp_path)[["response", "input"]].values.tolist() == [["B", "keyboard"], ["C", "mouse"], ["A", "mouse"]]


def test_the_clock_and_the_keys_wait_for_a_slow_image(page, link, tmp_path):
    held = []
    page.route("**/turns/1/images/1", lambda route: held.append(route))
    page.goto(link)
    with page.expect_request("**/turns/1/images/1"):
        press(page, "Start")
    page.wait_for_timeout(1200)
    page.keyboard.press("a")
    assert page.locator("img").count() == 0
    released = time.monotonic()
    held[0].continue_()
    at(page, "Item 1 of 4")
    page.wait_for_timeout(300)
    page.keyboard.press("b")
    longest = time.monotonic() - released
    at(page, "Item 2 of 4")
    assert saved(tmp_path)["response"].item() == "B"
    assert 0.29 <= saved(tmp_path)["seconds"].item() <= longest


@pytest.mark.parametrize("fault", ["dropped", "garbled"])
def test_a_failed_image_offers_a_retry(page, link, tmp_path, fault):
    def fail(route):
        route.abort() if fault == "dropped" else route.fulfill(body="no image", headers={"X-Study": "1"})

    page.route("**/images/1", fail, times=1)
    page.goto(link)
    press(page, "Start")
    press(page, "Try again")
    at(page, "Item 1 of 4")
    press(page, "B")
    at(page, "Item 2 of 4")
    assert saved(tmp_path)["reshown"].tolist() == [False]


@pytest.fixture
def devtools(tmp_path):
    """A Chromium driven by the DevTools protocol alone, because Playwright makes every tab report itself visible."""
    if CHROMIUM is None:
        pytest.skip("no `chromium` on PATH")
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    flags = ["--headless", "--remote-debugging-pipe", f"--user-data-dir={tmp_path / 'profile'}", *FLAGS, *as_root]
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", CHROMIUM, *flags, "about:blank"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def send(method, params, **session):
            process.stdin.write(json.dumps({"id": 1, "method": method, "params": params} | session).encode() + b"\0")
            process.stdin.flush()
            while True:
                message = json.loads(b"".join(takewhile(b"\0".__ne__, iter(lambda: process.stdout.read(1), b""))))
                if "id" in message:
                    return message.get("result", {})

        yield send
        process.terminate()


def test_time_in_a_hidden_tab_is_not_counted(devtools, link, tmp_path):
    tab = devtools("Target.createTarget", {"url": link})
    session = devtools("Target.attachToTarget", tab | {"flatten": True})

    def until(expression):
        deadline = time.monotonic() + 20
        question = {"expression": f"Boolean({expression})"}
        while not devtools("Runtime.evaluate", question, **session).get("result", {}).get("value"):
            assert time.monotonic() < deadline, expression
            time.sleep(0.02)

    until("document.querySelector('.primary')")
    other = devtools("Target.createTarget", {"url": "about:blank"})
    until("document.hidden")
    until("!document.querySelector('.primary').click()")
    time.sleep(1)  # the item loads out of sight, which starts no clock
    before = time.monotonic()
    devtools("Target.activateTarget", tab)
    until("document.querySelector('.stage:not([inert])')")
    devtools("Target.activateTarget", other)
    until("document.hidden")
    time.sleep(1.5)
    devtools("Target.activateTarget", tab)
    until("!document.hidden")
    time.sleep(0.3)
    devtools("Input.dispatchKeyEvent", {"type": "keyDown", "key": "a"}, **session)
    longest = time.monotonic() - before
    until("document.querySelector('#count').textContent == 'Item 2 of 4'")
    answer = saved(tmp_path).iloc[0]
    assert answer.hidden_seconds >= 1.49
    assert 0.29 <= answer.seconds <= longest - answer.hidden_seconds


def test_a_reload_returns_to_the_same_item_and_is_recorded(page, link, tmp_path):
    question = begin(page, link)
    page.reload()
    press(page, "Start")
    assert at(page, "Item 1 of 4") == question
    press(page, "A")
    at(page, "Item 2 of 4")
    press(page, "A")
    at(page, "Item 3 of 4")
    assert saved(tmp_path)["reshown"].tolist() == [True, False]


def test_of_two_tabs_the_first_answer_stands(page, link, tmp_path):
    second = page.context.new_page()
    assert begin(page, link) == begin(second, link)
    press(page, "A")
    at(page, "Item 2 of 4")
    press(second, "B")
    at(second, "Item 2 of 4")
    expect(second.get_by_text("The first answer stands")).to_be_visible()
    assert saved(tmp_path)["response"].tolist() == ["A"]


def test_a_killed_server_loses_nothing_even_if_the_tab_is_closed(page, tmp_path):
    processes = []

    def launch(port):
        command = [sys.executable, study_support.__file__, tmp_path, str(port)]
        processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        with processes[-1].stdout as output:
            return output.readline().strip()

    def answer_while_dead(letter):
        processes[-1].kill()
        processes[-1].wait()
        press(page, letter)
        expect(page.get_by_text("Your answers are kept here")).to_be_visible()

    try:
        url = launch(0)
        link = f"{url}#{Visitor(url, 'Ada').token}"
        begin(page, link)
        press(page, "A")
        at(page, "Item 2 of 4")
        answer_while_dead("B")
        launch(urlsplit(url).port)
        at(page, "Item 3 of 4")
        answer_while_dead("C")
        page.close()
        launch(urlsplit(url).port)
        begin(page.context.new_page(), link, "Continue", "Item 4 of 4")
        processes[-1].send_signal(signal.SIGINT)
        assert processes[-1].wait(20) == 0
    finally:
        for process in processes:
            process.kill()
    answers = saved(tmp_path)
    assert answers["response"].tolist() == ["A", "B", "C"]
    assert answers["id"].is_unique and not answers["reshown"].any()


def test_a_lost_reply_and_a_tunnels_error_page_are_outlasted(page, link, tmp_path):
    def lose_reply(route):
        route.fetch()
        route.abort()

    page.route("**/answer", lose_reply, times=1)
    page.route("**/answer", lambda route: route.fulfill(status=404, json={"detail": "tunnel offline"}), times=1)
    begin(page, link)
    press(page, "B")
    at(page, "Item 2 of 4")
    expect(page.locator("#notice")).to_be_empty()
    assert saved(tmp_path)["response"].tolist() == ["B"]


def test_a_link_works_under_a_proxys_path_and_its_token_is_in_no_address(page, link):
    root, token = link.split("#")
    logged = []

    def proxy(route):
        request = route.request
        logged.append(f"{request.url.split('#')[0]} {request.all_headers().get('referer')}")
        route.fulfill(response=route.fetch(url=request.url.replace("/maps/", "/")))

    page.route(f"{root}**", proxy)
    begin(page, f"{root}maps/#{token}")
    assert len(logged) > 10 and all(line.startswith(f"{root}maps/") and token not in line for line in logged)
    page.goto(f"{root}maps/#{token[:-1]}")
    expect(page.get_by_text("This link does not work")).to_be_visible()
    page.unroute_all(behavior="ignoreErrors")


@pytest.mark.parametrize("size", [(360, 640), (844, 390)])
def test_a_phone_shows_both_images_and_seven_buttons_without_scrolling(browser, tmp_path, size):
    viewport = {"width": size[0], "height": size[1]}
    with (
        start(make_task(tmp_path, options="ABCDEFG"), tmp_path, people=1) as server,
        browser.new_context(viewport=viewport, is_mobile=True, has_touch=True) as context,
    ):
        page = context.new_page()
        begin(page, server.links["link-01"])
        for selector, count, smallest in (("img", 2, 240), (".options button", 7, 44)):
            expect(page.locator(selector)).to_have_count(count)
            for part in page.locator(selector).all():
                expect(part).to_be_in_viewport(ratio=0.99)
                assert min(part.bounding_box()["width"], part.bounding_box()["height"]) >= smallest
        page.get_by_role("button", name="G", exact=True).tap()
        at(page, "Item 2 of 4")
    assert saved(tmp_path)[["response", "input", "window_width"]].values.tolist() == [["G", "touch", size[0]]]


def test_another_kind_of_task_needs_only_a_class_and_a_script(page, link, tmp_path):
    (tmp_path / "tags.css").write_text("")
    (tmp_path / "tags.js").write_text("""
        import { button, element } from "./dom.js";
        export const hint = "Tag it.";
        export function show(stage, view, images, respond) {
          stage.append(element("p", {}, view.trace), button("Tag", (event) => respond({ tags: ["mirror"] }, event)));
          return {};
        }""")

    class Tags(Task):
        kind, columns, script = "tags", ("question",), tmp_path / "tags.js"

        def content(self, row):
            return {"trace": row["question"]}

        def view(self, content):
            return content

        def mark(self, content, response):
            return None

        def feedback(self, content):
            return {}

    Visitor(link).finish()
    task = Tags("Tagging", [], make_items(tmp_path, [0]))
    with start(task, tmp_path, people=1):
        assert begin(page, link, progress="Item 1 of 1") == "Question 0"
        press(page, "Tag")
        expect(page.get_by_text("Thank you")).to_be_visible()
    assert saved(tmp_path, task)["response"].item() == {"tags": ["mirror"]}
    assert saved(tmp_path)["correct"].isna().tolist() == [False] * 4 + [True]
