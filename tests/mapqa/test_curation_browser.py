"""The map's viewer and the whole curation loop, in a real Chromium."""

import nbformat
import pandas as pd
import papermill
from chromium import at, press
from curation_support import (
    CAPITAL,
    DASHES,
    PARK,
    ROAD,
    SIGN,
    models,
    right_answer,
    save_seeds,
    serve,
    settings,
    typed,
)
from PIL import Image
from playwright.sync_api import expect

from mapreason import mapqa, study
from mapreason.mapqa._judging.people import answering_task


def enter(page, server, name, label="Start"):
    page.goto(server.url)
    page.get_by_label("Name").fill(name)
    page.keyboard.press("Enter")
    press(page, label)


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
        for label, first, last in (("Start", 1, 3), ("Continue", 4, 8)):  # the test, and then the proposals
            with serve(curation.answering_task(), data) as served:
                for which, name in enumerate(["Ann", "Bo"]):
                    enter(page, served, name, label)
                    for question in items(page, first, last):
                        if (name, question) == ("Bo", SIGN):
                            page.get_by_text("This is a bad question").click()
                            page.get_by_label("Vague or ambiguous").check()
                            page.get_by_label("What is wrong with it?").fill("<b>Two</b> signs")
                            page.get_by_label("Your answer").focus()
                        page.keyboard.insert_text(right_answer(question, which))
                        page.keyboard.press("Enter")

        with serve(curation.review_task(), data, "reviews.sqlite") as served:
            enter(page, served, "Rae")
            for question in items(page, 1, 3):
                if question == SIGN:
                    expect(page.get_by_text("Vague or ambiguous. “<b>Two</b> signs”")).to_be_visible()
                    page.get_by_text("Revise", exact=True).click()
                    page.get_by_label("Question").fill("What colour is the northern sign?")
                    page.get_by_label("Right answer").fill("red")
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
        PARK: "Oak Park",
        "What colour is the northern sign?": "red",
    }
    assert (curated.seconds > 0).all() and (curated.difficulty != "").all()


def centre(canvas):
    """The colour in the middle of a viewer, once it has all its tiles."""
    canvas.evaluate("async () => { for (const _ of [1, 2]) await new Promise(requestAnimationFrame); }")
    expect(canvas).to_have_attribute("aria-busy", "false")
    read = "c => [...c.getContext('2d').getImageData(c.width / 2, c.height / 2, 1, 1).data].slice(0, 3)"
    return [round(level / 255) for level in canvas.evaluate(read)]


def test_a_chart_and_its_legend_zoom_to_single_pixels_and_an_answer_is_required(page, tmp_path):
    chart = Image.new("RGB", (4200, 2600), "white")
    chart.paste("black", (2099, 1299, 2101, 1301))  # Only the map's own resolution shows this as black.
    chart.paste("blue", (2120, 1200, 2140, 1400))
    chart.paste("red", (0, 0, 900, 900))
    chart.save(tmp_path / "chart.png", compress_level=1)
    Image.new("RGB", (300, 200), "lime").save(tmp_path / "legend.png")
    pair = {"id": "1", "question": "Where?", "images": [tmp_path / "chart.png", tmp_path / "legend.png"], "map": "a"}
    with serve(answering_task(tmp_path, pd.DataFrame([pair])), tmp_path) as served:
        enter(page, served, "Ann")
        at(page, "Item 1 of 1")
        canvas, legend = page.locator("canvas").all()
        assert centre(canvas) == [1, 1, 1] and centre(legend) == [0, 1, 0]
        page.keyboard.press("PageUp")
        canvas.focus()
        for _ in range(8):
            page.keyboard.press("+")
        expect(page.locator("output").first).to_have_text("400%")
        assert centre(canvas) == [0, 0, 0]
        page.keyboard.press("ArrowRight")
        assert centre(canvas) == [0, 0, 1]
        box = canvas.bounding_box()
        page.mouse.move(box["x"] + 100, box["y"] + 100)
        page.mouse.down()
        page.mouse.move(box["x"] + 220, box["y"] + 100)
        page.mouse.up()
        assert centre(canvas) == [0, 0, 0]
        page.get_by_role("button", name="Fit").first.click()
        page.mouse.move(box["x"] + 40, box["y"] + box["height"] / 2 - 100)
        for _ in range(4):
            page.mouse.wheel(0, -250)
        assert centre(canvas) == [1, 0, 0]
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
