"""The study page in a real Chromium."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from itertools import takewhile
from urllib.parse import urlsplit

import pandas as pd
import pytest
import study_support
from chromium import CHROMIUM, FLAGS, LAB, at, begin, enter, fits, press
from playwright.sync_api import expect
from proxy import proxying
from study_support import Visitor, make_items, make_task, saved, start

from mapreason import m2sv, study
from mapreason.study.forms import Form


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
        press(page, "No, I am someone else")
        expect(page.get_by_text(f"You are {name} (2).")).to_be_visible()
        page.get_by_text("Not you?").click()
        page.get_by_label("Name").fill(name)
        press(page, "Continue")
        press(page, f"Yes, I am {name}: 2 answered, the last just now")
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
    page.add_init_script("keepsBlank = true")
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


def test_a_failed_image_offers_a_retry_and_the_clock_and_the_keys_wait_for_a_slow_one(page, link, tmp_path):
    held = []
    faults = [lambda route: route.abort(), lambda route: route.fulfill(body="no image", headers={"X-Study": "1"})]
    page.route("**/turns/1/images/1", lambda route: faults.pop()(route) if faults else held.append(route))
    page.goto(link)
    press(page, "Start")
    press(page, "Try again")
    expect(page.get_by_text("An image did not load")).to_be_visible()
    with page.expect_request("**/turns/1/images/1"):
        press(page, "Try again")
    page.wait_for_timeout(800)
    page.keyboard.press("a")
    assert page.locator("img").count() == 0
    released = time.monotonic()
    held[0].continue_()
    at(page, "Item 1 of 4")
    page.wait_for_timeout(300)
    page.keyboard.press("b")
    longest = time.monotonic() - released
    at(page, "Item 2 of 4")
    assert saved(tmp_path)[["response", "reshown"]].values.tolist() == [["B", False]]
    assert 0.29 <= saved(tmp_path)["seconds"].item() <= longest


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
    time.sleep(0.6)  # the item loads out of sight, which starts no clock
    before = time.monotonic()
    devtools("Target.activateTarget", tab)
    until("document.querySelector('.stage:not([inert])')")
    devtools("Target.activateTarget", other)
    until("document.hidden")
    time.sleep(0.7)
    devtools("Target.activateTarget", tab)
    until("!document.hidden")
    time.sleep(0.3)
    devtools("Input.dispatchKeyEvent", {"type": "keyDown", "key": "a"}, **session)
    longest = time.monotonic() - before
    until("document.querySelector('#count').textContent == 'Item 2 of 4'")
    answer = saved(tmp_path).iloc[0]
    assert answer.hidden_seconds >= 0.69
    assert 0.29 <= answer.seconds <= longest - answer.hidden_seconds


def test_a_reload_returns_to_the_same_item_and_of_two_tabs_the_first_answer_stands(page, link, tmp_path):
    question = begin(page, link)
    page.reload()
    press(page, "Start")
    assert at(page, "Item 1 of 4") == question
    press(page, "A")
    question, second = at(page, "Item 2 of 4"), page.context.new_page()
    assert question == begin(second, link, "Continue", "Item 2 of 4")
    press(page, "A")
    at(page, "Item 3 of 4")
    page.close()
    press(second, "B")
    expect(second.get_by_text("The first answer stands")).to_be_visible()
    assert saved(tmp_path)[["response", "reshown"]].values.tolist() == [["A", True], ["A", True]]


def test_a_killed_server_loses_nothing_even_if_the_tab_is_closed(page, tmp_path):
    def answer_while_dead(letter):
        press(page, letter)
        expect(page.get_by_text("Your answers are kept here")).to_be_visible()

    with subprocess.Popen([sys.executable, study_support.__file__, tmp_path], stdout=subprocess.PIPE) as process:
        try:
            url = process.stdout.readline().decode().strip()
            begin(page, link := f"{url}#{Visitor(url, 'Ada').token}")
            press(page, "A")
            at(page, "Item 2 of 4")
        finally:
            process.kill()
    assert pd.read_csv(tmp_path / "study.csv")["response"].tolist() == ["A"]
    answer_while_dead("B")
    with start(make_task(tmp_path), tmp_path):
        at(page, "Item 3 of 4")
    answer_while_dead("C")
    page.close()
    with start(make_task(tmp_path), tmp_path):
        begin(page.context.new_page(), link, "Continue", "Item 4 of 4")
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


@pytest.mark.parametrize("strips", [True, False])
def test_a_link_works_behind_a_proxys_path_and_its_token_is_in_no_address(page, tmp_path, strips):
    with proxying("/maps", strips) as proxy:
        root = f"http://{LAB}:{proxy.server_port}/maps"
        with start(make_task(tmp_path), tmp_path, public_url=root, people=1) as server:
            proxy.upstream, token = server._port, urlsplit(server.links["link-01"]).fragment
            begin(page, server.links["link-01"] if strips else f"{root}#{token}")
            press(page, "B")
            at(page, "Item 2 of 4")
            page.goto(server.researcher_link)
            page.get_by_role("row", name="link-01 in progress").get_by_role("button").click()
            expect(page.get_by_label("Send this to link-01")).to_have_value(f"{root}/#{token}")
    assert len(proxy.logged) > 10 and all(path.startswith("/maps") for path, _ in proxy.logged)
    assert token not in str(proxy.logged)


def test_a_researcher_runs_a_study_on_all_interfaces_under_another_name(page, tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: LAB)
    with start(make_task(tmp_path, 1), tmp_path, host="0.0.0.0", people=1, contact="Mo") as server:
        page.goto(server.researcher_link)
        assert not page.evaluate("isSecureContext")
        press(page, "Make a new link")
        link = page.get_by_label("Send this to link-02").input_value()
        assert urlsplit(link).hostname == LAB
        page.goto(link.replace("#", "researcher#"))
        expect(page.get_by_text("needs the researcher's link")).to_be_visible()
        page.goto(link[:-1])
        expect(page.get_by_text("or ask Mo.")).to_be_visible()
        begin(page, link, progress="Item 1 of 1")
        press(page, "A")
        expect(page.get_by_text("Thank you")).to_be_visible()
        page.goto(server.researcher_link)
        expect(page.get_by_role("row", name="link-02")).to_contain_text(re.compile(r"finished1 of 1just now[\d.]+ s"))
        expect(page.get_by_role("row", name="link-01")).to_contain_text("not started")
        with page.expect_download() as download:
            press(page, "Download the CSV")
        assert pd.read_csv(download.value.path())[["person", "response"]].values.tolist() == [["link-02", "A"]]


def test_a_phone_fits_an_item_either_way_up_and_its_tab_never_shows_the_tagging_that_follows(browser, tmp_path):
    def on_each_screen():
        for width, height in ((844, 390), (390, 664), (360, 640)):
            page.set_viewport_size({"width": width, "height": height})
            yield

    traces = make_items(tmp_path, [0]).assign(context="The correct arrow is A.", text="A long trace. " * 300)
    tagging = study.TaggingTask("Why?", [], traces, m2sv.FAILURE_MODES)
    with browser.new_context(viewport={"width": 360, "height": 640}, is_mobile=True, has_touch=True) as context:
        page = context.new_page()
        with start(make_task(tmp_path, options="ABCDEFG"), tmp_path) as server:
            enter(page, server, "Ada")
            at(page, "Item 1 of 4")
            assert all(fits(page, "img", 2, 240) and fits(page, ".options button", 7, 44) for _ in on_each_screen())
            page.get_by_role("button", name="G", exact=True).tap()
            at(page, "Item 2 of 4")
        assert saved(tmp_path)[["response", "input", "window_width"]].values.tolist() == [["G", "touch", 360]]

        with start(tagging, tmp_path / "tags", port=urlsplit(server.url).port) as later:
            press(page, "A")
            expect(page.get_by_text("This link does not work")).to_be_visible()
            page.goto(server.url)
            expect(page.get_by_text("This link does not work")).to_be_visible()
            enter(page, later, "Bo")
            assert at(page, "Item 1 of 1") == "The correct arrow is A."
            assert all(fits(page, "img", 2, 120) and fits(page, ".verdict button", 10, 36) for _ in on_each_screen())


def test_another_kind_of_task_needs_only_a_class_and_a_script(page, link, tmp_path):
    (tmp_path / "tags.css").write_text("")
    (tmp_path / "tags.js").write_text("""
        import { button, element } from "./dom.js";
        export const hint = "Tag it.";
        export function show(stage, view, images, respond) {
          stage.append(element("p", {}, view.trace), button("Tag", (event) => respond({ tags: ["mirror"] }, event)));
          return {};
        }""")

    class Tags(Form):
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
