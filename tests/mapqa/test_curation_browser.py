"""The whole curation loop, in a real Chromium."""

import nbformat
import pandas as pd
import papermill
from chromium import at, enter, fits, press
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
    sit,
    typed,
)
from playwright.sync_api import expect

from mapreason import mapqa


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
            page.get_by_text("Verdicts so far").click()
            page.get_by_label("Search the verdicts").fill("agree dashes")
            expect(page.locator("#given tbody tr")).to_have_count(1, timeout=60_000)
            for ruling in ("right", "wrong"):
                page.locator("#given").get_by_role("button", name=f"Mark {ruling}").click()
                expect(page.locator("#given")).to_contain_text(f"{ruling}by the researcher")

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
                    page.get_by_role("textbox", name="Right answer").fill("red")
                    press(page, "Accept answer 1")
                    expect(page.locator("#notice")).to_contain_text("You have typed another answer")
                    assert fits(page, "canvas", 1, 200) and fits(page, ".buttons button", 4, 44)
                press(page, {PARK: "Accept answer 2", SIGN: "Save the revision", DASHES: "Reject"}[question])

        profile = {"curation": settings(server).model_dump(mode="json"), "judge": server.model("judge").model_dump()}
        notebook = repository / "notebooks/24_mapqa_curation.ipynb"
        papermill.execute_notebook(notebook, tmp_path / "24.ipynb", profile | {"profile": "loop", "out": str(tmp_path)})

    outputs = [output for cell in nbformat.read(tmp_path / "24.ipynb", 4).cells for output in cell.get("outputs", [])]
    outputs = [each for each in outputs if not each.get("text", "").startswith("\r")]  # A slow machine shows bars.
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
