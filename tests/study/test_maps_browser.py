"""Zooming, and the forms of a task, in a real Chromium. Zooming is tried in Firefox too."""

import re
import socket

import pandas as pd
import pytest
from chromium import LAB, at, enter, fits, press
from firefox import BACKSPACE, ENTER, firefox
from PIL import Image
from playwright.sync_api import expect
from study_support import choice_task, position_task, saved, start, text_task

from mapreason import study

READ_COLOUR = """(c, [x, y]) => {
    const box = c.getBoundingClientRect();
    const at = x ? [x - box.x, y - box.y].map((each) => each * devicePixelRatio) : [c.width / 2, c.height / 2];
    return [...c.getContext("2d").getImageData(...at, 1, 1).data].slice(0, 3).map((level) => Math.round(level / 255));
}"""


def colour(canvas, x=None, y=None):
    """The colour at a point of the window, by default the viewer's middle, once that has all its tiles."""
    canvas.evaluate("async () => { for (const _ of [1, 2]) await new Promise(requestAnimationFrame); }")
    expect(canvas.locator("xpath=ancestor::*[@role='application']")).to_have_attribute("aria-busy", "false")
    canvas.evaluate("() => new Promise(requestAnimationFrame)")
    return canvas.evaluate(READ_COLOUR, [x, y])


def red_spot(box):
    """Where the chart's red spot is in the window while that box shows the whole chart."""
    scale = min(box["width"] / 4200, box["height"] / 2600)
    return round(box["x"] + box["width"] / 2 - 2000 * scale), round(box["y"] + box["height"] / 2 - 1200 * scale)


@pytest.fixture(scope="module")
def chart(tmp_path_factory):
    """A question on a chart and its legend."""
    folder = tmp_path_factory.mktemp("chart")
    chart = Image.new("RGB", (4200, 2600), "white")
    chart.paste("black", (2099, 1299, 2101, 1301))  # Only the map's own resolution shows this as black.
    chart.paste("blue", (2120, 1200, 2140, 1400))
    chart.paste("red", (80, 80, 120, 120))
    chart.save(folder / "chart.png", compress_level=1)
    Image.new("RGB", (300, 200), "lime").save(folder / "legend.png")
    pair = {"id": "1", "question": "Where?", "images": [folder / "chart.png", folder / "legend.png"]}
    flags = {"Mere text reading": "It needs no reasoning."}
    return study.OpenTask("Charts", [], pd.DataFrame([pair]), study.Pyramids(folder / "zoom"), flags)


def test_a_chart_and_its_legend_zoom_to_single_pixels_and_an_answer_is_required(page, chart, tmp_path):
    with start(chart, tmp_path) as served:
        enter(page, served, "Ann")
        at(page, "Item 1 of 1")
        canvas, legend = page.locator("canvas").all()
        assert colour(canvas) == [1, 1, 1] and colour(legend) == [0, 1, 0]
        page.keyboard.press("PageUp")
        page.get_by_role("application").first.focus()
        for _ in range(8):
            page.keyboard.press("+")
        expect(page.locator("output").first).to_have_text("400%")
        assert colour(canvas) == [0, 0, 0]
        page.keyboard.press("ArrowRight")
        assert colour(canvas) == [0, 0, 1]
        page.get_by_role("button", name="Fit").first.click()
        x, y = red_spot(canvas.bounding_box())
        page.mouse.move(x, y)
        for _ in range(10):
            page.mouse.wheel(0, -100)
            page.wait_for_timeout(60)  # Quicker turns count as one.
        expect(page.locator("output").first).to_have_text(re.compile(r"[12]\d\d%"))
        assert colour(canvas, x, y) == [1, 0, 0]
        page.mouse.down()
        page.mouse.move(x + 80, y)
        page.mouse.up()
        assert colour(canvas, x, y) == [1, 1, 1] and colour(canvas, x + 80, y) == [1, 0, 0]
        page.keyboard.type("-12")
        page.keyboard.press("Backspace")
        expect(page.get_by_label("Your answer")).to_have_value("-1")
        page.get_by_label("Your answer").clear()
        page.get_by_role("button", name="Only this").last.click()
        expect(canvas).to_be_hidden()

        page.get_by_text("This is a bad question").click()
        page.get_by_label("Mere text reading").check()
        press(page, "Save")
        expect(page.get_by_text("Please give your best answer")).to_be_visible()
        page.get_by_role("application").last.click()
        page.keyboard.type("A-1\n")
        expect(page.get_by_text("Please say in a few words")).to_be_visible()
        page.keyboard.type("It is bad.\n")
        expect(page.get_by_text("Thank you")).to_be_visible()
    assert saved(tmp_path).response.item() == {"answer": "A-1", "flags": ["Mere text reading"], "why": "It is bad."}


def test_on_a_phone_both_maps_and_the_button_fit_and_a_pinch_stays_between_the_fingers(browser, chart, tmp_path):
    phone = {"viewport": {"width": 390, "height": 664}, "is_mobile": True, "has_touch": True}
    with start(chart, tmp_path) as served, browser.new_context(**phone) as context:
        enter(page := context.new_page(), served, "Ann")
        at(page, "Item 1 of 1")
        assert fits(page, "canvas", 2, 80) and fits(page, ".field input, .buttons button", 2, 44)
        x, y = red_spot((canvas := page.locator("canvas").first).bounding_box())
        touch = context.new_cdp_session(page)
        for kind, reach in [("touchStart", 4), *(("touchMove", reach) for reach in range(5, 41))]:
            fingers = [{"x": x + side * reach, "y": y, "id": side + 1} for side in (-1, 1)]
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        expect(page.locator("output").first).to_have_text(re.compile(r"[89]\d%"))
        assert colour(canvas, x, y) == [1, 0, 0]
        page.get_by_text("This is a bad question").tap()
        assert fits(page, "canvas", 2, 60) and fits(page, ".buttons button", 1, 44)


@pytest.mark.slow
def test_in_firefox_a_volunteer_zooms_and_types_and_the_researcher_sees_it(chart, tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: LAB)
    canvas, shared = "document.querySelector('canvas')", study.Study(host="0.0.0.0", port=0, people=1)
    with firefox(tmp_path / "profile") as tab, study.serve(chart, tmp_path / "study.sqlite", shared) as served:
        tab.goto(served.links["link-01"])
        tab.until("!isSecureContext && document.activeElement.textContent == 'Start'")
        tab.type(ENTER)
        tab.until("document.querySelector('.stage:not([inert])')")
        x, y = red_spot(tab.until(f"{canvas}.getBoundingClientRect()"))
        while int(tab.until("document.querySelector('output').textContent").rstrip("%")) <= 100:
            tab.wheel(x, y, -100)
        tab.drag(x, y, 150)
        tab.until("document.querySelector('.frame').ariaBusy == 'false'")
        tab.until(f"({READ_COLOUR})({canvas}, [{x + 150}, {y}]).join() == '1,0,0'")
        tab.type(f"-12{BACKSPACE}{ENTER}")
        tab.until("document.body.textContent.includes('Thank you')")
        tab.goto(served.researcher_link)
        tab.until("document.querySelector('#people').textContent.includes('link-01finished1 of 1')")
    (answer,) = study.read_answers(tmp_path / "study.sqlite").itertuples()
    assert (answer.response["answer"], answer.input) == ("-1", "keyboard") and 0 < answer.seconds < 120


def test_options_show_their_texts_and_a_large_image_zooms(page, chart, tmp_path):
    task, settings = choice_task(tmp_path, 1), study.Study(practice=0)
    for images, zoomable in ((task.items["images"], 0), (chart.items["images"], 2)):
        form = study.form_for(task.with_items(task.items.assign(images=images)), settings, tmp_path)
        with start(form, tmp_path / str(zoomable)) as served:
            enter(page, served, f"Ann {zoomable}")
            at(page, "Item 1 of 1")
            assert page.locator("canvas").count() == zoomable
            press(page, "C. The <b>mill</b>")
            expect(page.get_by_text("Thank you")).to_be_visible()
        answers = pd.read_csv(tmp_path / str(zoomable) / "study.csv")
        assert answers[["response", "reply"]].values.tolist() == [["C", "The <b>mill</b>"]]


def test_the_clock_starts_once_the_pictures_are_drawn_and_typed_practice_gives_the_answer(page, tmp_path):
    # This notes whether each canvas has its picture at the moment when the item is uncovered.
    page.add_init_script(f"""new MutationObserver((changes) => {{
        if (changes.some((each) => each.oldValue?.includes("drawing") && !each.target.matches(".drawing")))
            window.drawn = [...document.querySelectorAll("canvas")].map((c) => ({READ_COLOUR})(c, [])[2]);
    }}).observe(document, {{ subtree: true, attributeFilter: ["class"], attributeOldValue: true }})""")
    with start(study.form_for(text_task(tmp_path, 2), study.Study(practice=1), tmp_path), tmp_path) as served:
        enter(page, served, "Ann")
        at(page, "Practice 1 of 1")
        assert page.evaluate("drawn") == [1, 1]
        expect(page.get_by_text("This is a bad question")).to_be_visible()
        page.keyboard.type("Oak Lane\n")
        expect(page.get_by_text("The answer is: Mill Road")).to_be_visible()


def spot(page, x, y):
    """Where a point of the 100 m map is in the window, while all of the map is shown."""
    box = page.locator(".frame").first.bounding_box()
    scale = min(box["width"], box["height"]) / 100
    return box["x"] + box["width"] / 2 + (x - 50) * scale, box["y"] + box["height"] / 2 - (y - 50) * scale


def test_a_position_is_given_by_mouse_by_keyboard_and_by_touch(page, browser, tmp_path):
    with start(study.form_for(position_task(tmp_path, 2), study.Study(practice=1), tmp_path), tmp_path) as served:
        enter(page, served, "Ann")
        at(page, "Practice 1 of 1")
        page.mouse.click(*spot(page, 90, 10))
        press(page, "Save")
        expect(page.locator("#notice")).to_contain_text("both the position and the heading")
        press(page, "Start again")
        page.mouse.click(*spot(page, 30, 40))
        page.mouse.click(*spot(page, 10, 60))
        press(page, "Save")
        expect(page.get_by_text(re.compile(r"You were 30 m and 13[456]° off"))).to_be_visible()
        press(page, "Next")
        press(page, "Begin")
        at(page, "Item 1 of 1")
        for key in ("ArrowDown", "Escape", "ArrowUp", "ArrowUp", "Enter", "ArrowLeft", "Shift+ArrowRight", "Enter"):
            page.keyboard.press(key)
        expect(page.get_by_text("Thank you")).to_be_visible()

        with browser.new_context(viewport={"width": 390, "height": 664}, is_mobile=True, has_touch=True) as phone:
            enter(small := phone.new_page(), served, "Bo")
            at(small, "Practice 1 of 1")
            assert fits(small, ".frame", 2, 160) and fits(small, ".buttons button", 2, 44)
            small.touchscreen.tap(*spot(small, 80, 80))
            small.touchscreen.tap(*spot(small, 80, 20))
            small.get_by_role("button", name="Save").tap()
            expect(small.get_by_text("The camera is the blue marker")).to_be_visible()
    answers = saved(tmp_path)
    assert answers["input"].tolist() == ["mouse", "keyboard", "touch"]
    for response, pose in zip(answers["response"], [(30, 40, 315), (50, 58, 351), (80, 80, 180)], strict=True):
        assert list(response.values()) == pytest.approx(pose, abs=1)
