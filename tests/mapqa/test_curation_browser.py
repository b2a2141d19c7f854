"""The map's viewer and the whole curation loop, in a real Chromium, and the viewer in Firefox too."""

import re
import socket

import nbformat
import pandas as pd
import papermill
import pytest
from chromium import LAB, at, enter, fits, press
from curation_support import (
    CAPITAL,
    DASHES,
    PARK,
    ROAD,
    SIGN,
    answering_task,
    models,
    right_answer,
    save_seeds,
    serve,
    settings,
    sit,
    typed,
)
from firefox import BACKSPACE, ENTER, firefox
from PIL import Image
from playwright.sync_api import expect

from mapreason import mapqa, study


def items(page, first, last):
    """Each question, as it comes up, and then the end of the sitting."""
    for number in range(first, last + 1):
        yield at(page, f"Item {number} of {last}")
    expect(page.get_by_text("Thank you")).to_be_visible()


def test_questions_go_through_the_whole_loop(page, tmp_path, repository):
    save_seeds(data := tmp_path / "data" / "loop")
    with models() as server:
        curation = mapqa.Curation(data, settings(server), server.model("judge"))
        curation.propose()
        with serve(curation.answering_task(), data) as served:
            sit(served, "", lambda question: typed(right_answer(question)))
            enter(page, served, "Bo")
            for number in range(1, 9):  # the test and then, with no restart, the proposals
                if (question := at(page, f"Item {number} of {3 if number <= 3 else 8}")) == SIGN:
                    page.get_by_text("This is a bad question").click()
                    page.get_by_label("Vague or ambiguous").check()
                    page.get_by_label("What is wrong with it?").fill("<b>Two</b> signs")
                    page.get_by_label("Your answer").focus()
                page.keyboard.insert_text(right_answer(question, 1))
                page.keyboard.press("Enter")
            expect(page.get_by_text("Thank you")).to_be_visible()
            page.goto(served.researcher_link)
            expect(page.locator("#flags")).to_contain_text(f"{SIGN}BoVague or ambiguous<b>Two</b> signs")

        with serve(curation.review_task(), data, "reviews.sqlite") as served:
            page.goto(served.url)
            page.get_by_label("Name").fill("Rae")
            press(page, "Continue")
            page.get_by_label("under which name or label").fill("guest-99")
            press(page, "Start")
            expect(page.locator("#notice")).to_contain_text("None of the answers here")
            page.get_by_label("under which name or label").clear()
            press(page, "Start")
            page.set_viewport_size({"width": 390, "height": 664})
            for question in items(page, 1, 3):
                if question == PARK:
                    page.get_by_text("Revise", exact=True).click()
                    page.get_by_label("Question").fill("Which park is closest?")
                elif question == SIGN:
                    expect(page.get_by_text("Vague or ambiguous. “<b>Two</b> signs”")).to_be_visible()
                    page.get_by_text("Revise", exact=True).click()
                    page.get_by_label("Question").fill("What colour is the northern sign?")
                    page.get_by_label("Right answer").fill("red")
                    press(page, "Accept answer 1")
                    expect(page.locator("#notice")).to_contain_text("You have typed another answer")
                    assert fits(page, "canvas", 1, 200) and fits(page, ".buttons button", 4, 44)
                press(page, {PARK: "Accept answer 2", SIGN: "Save the revision", DASHES: "Reject"}[question])

        profile = {"curation": settings(server).model_dump(mode="json"), "judge": server.model("judge").model_dump()}
        notebook = repository / "notebooks/24_mapqa_curation.ipynb"
        papermill.execute_notebook(notebook, tmp_path / "24.ipynb", profile | {"profile": "loop", "out": str(tmp_path)})

    outputs = [output for cell in nbformat.read(tmp_path / "24.ipynb", 4).cells for output in cell.get("outputs", [])]
    assert not [each for each in outputs if each.output_type == "error" or each.get("name") == "stderr"]
    assert pd.read_csv(tmp_path / "figures/loop/24_funnel.csv").passed.tolist() == [6, 5, 5, 5, 4, 3, 3]
    assert pd.read_csv(data / "curation/states.csv").set_index("question").state[CAPITAL] == "culled"
    curated = mapqa.read_questions(data / "curation/questions.jsonl").query("origin == 'human-in-the-loop'")
    assert curated.set_index("question").answer.to_dict() == {
        ROAD: "Mill Road",
        "Which park is closest?": "Oak Park",
        "What colour is the northern sign?": "red",
    }
    assert (curated.seconds > 0).all() and (curated.difficulty != "").all()


READ_COLOUR = """(c, [x, y]) => {
    const box = c.getBoundingClientRect();
    const at = x ? [x - box.x, y - box.y].map((each) => each * devicePixelRatio) : [c.width / 2, c.height / 2];
    return [...c.getContext("2d").getImageData(...at, 1, 1).data].slice(0, 3).map((level) => Math.round(level / 255));
}"""


def colour(canvas, x=None, y=None):
    """The colour at a point of the window, by default the viewer's middle, once that has all its tiles."""
    canvas.evaluate("async () => { for (const _ of [1, 2]) await new Promise(requestAnimationFrame); }")
    expect(canvas).to_have_attribute("aria-busy", "false")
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
    pair = {"id": "1", "question": "Where?", "answer": "Here", "map": "a"}
    pair["images"] = [folder / "chart.png", folder / "legend.png"]
    return answering_task(folder, pd.DataFrame([pair]))


def test_a_chart_and_its_legend_zoom_to_single_pixels_and_an_answer_is_required(page, chart, tmp_path):
    with serve(chart, tmp_path) as served:
        enter(page, served, "Ann")
        at(page, "Item 1 of 1")
        canvas, legend = page.locator("canvas").all()
        assert colour(canvas) == [1, 1, 1] and colour(legend) == [0, 1, 0]
        page.keyboard.press("PageUp")
        canvas.focus()
        for _ in range(8):
            page.keyboard.press("+")
        expect(page.locator("output").first).to_have_text("400%")
        assert colour(canvas) == [0, 0, 0]
        page.keyboard.press("ArrowRight")
        assert colour(canvas) == [0, 0, 1]
        page.get_by_role("button", name="Fit").first.click()
        x, y = red_spot(canvas.bounding_box())
        page.mouse.move(x, y)
        for _ in range(4):
            page.mouse.wheel(0, -250)
        expect(page.locator("output").first).to_have_text(re.compile(r"[12]\d\d%"))
        assert colour(canvas, x, y) == [1, 0, 0]
        page.mouse.down()
        page.mouse.move(x + 150, y)
        page.mouse.up()
        assert colour(canvas, x, y) == [1, 1, 1] and colour(canvas, x + 150, y) == [1, 0, 0]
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
        legend.click()
        page.keyboard.type("A-1\n")
        expect(page.get_by_text("Please say in a few words")).to_be_visible()
        page.keyboard.type("It is bad.\n")
        expect(page.get_by_text("Thank you")).to_be_visible()
    assert study.read_answers(tmp_path / "annotations.sqlite").response.item() == typed("A-1", "Mere text reading")


def test_on_a_phone_both_maps_and_the_button_fit_and_a_pinch_stays_between_the_fingers(browser, chart, tmp_path):
    phone = {"viewport": {"width": 390, "height": 664}, "is_mobile": True, "has_touch": True}
    with serve(chart, tmp_path) as served, browser.new_context(**phone) as context:
        enter(page := context.new_page(), served, "Ann")
        at(page, "Item 1 of 1")
        assert fits(page, "canvas", 2, 80) and fits(page, ".field input, .buttons button", 2, 44)
        x, y = red_spot((canvas := page.locator("canvas").first).bounding_box())
        touch = context.new_cdp_session(page)
        for kind, reach in (("touchStart", 4), ("touchMove", 12), ("touchMove", 40)):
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
        for _ in range(4):
            tab.wheel(x, y, -250)
        tab.drag(x, y, 150)
        tab.until(f"parseInt(document.querySelector('output').textContent) > 100 && {canvas}.ariaBusy == 'false'")
        tab.until(f"({READ_COLOUR})({canvas}, [{x + 150}, {y}]).join() == '1,0,0'")
        tab.type(f"-12{BACKSPACE}{ENTER}")
        tab.until("document.body.textContent.includes('Thank you')")
        tab.goto(served.researcher_link)
        tab.until("document.querySelector('#people').textContent.includes('link-01finished1 of 1')")
    (answer,) = study.read_answers(tmp_path / "study.sqlite").itertuples()
    assert (answer.response, answer.input) == (typed("-1"), "keyboard") and 0 < answer.seconds < 120


def test_verdicts_by_key_and_by_click_become_ratings(page, tmp_path):
    scores = pd.DataFrame({"id": ["1", "2"], "question": ["A?", "B?"], "raw": ["<img src=x>7", "8"], "correct": False})
    scores = scores.assign(answer="7", run="model", topic="Urban", status="complete")
    with serve(mapqa.rating_task(scores, 2), tmp_path, "ratings.sqlite") as served:
        enter(page, served, "Ann")
        for question in items(page, 1, 2):
            if question == "A?":
                expect(page.get_by_text("<img src=x>7")).to_be_visible()
                page.keyboard.press("r")
            else:
                press(page, "Wrong")
    assert mapqa.read_ratings(tmp_path, scores).tolist() == [True, False]
