"""What every form has, in a real Chromium: a flag, a layout for small windows, and the focus where it is expected."""

import pandas as pd
import pytest
from chromium import at, enter, fits, press
from playwright.sync_api import expect
from study_support import Visitor, choice_task, make_items, overview, position_task, saved, start, text_task

from mapreason import study

QUESTION = "Going north from the station along the main road, which is the second named street after the river?"
# Whether the question's first line is on top at both ends, and no tool sticks out of its map.
IS_CLEAR = """() => {
    const question = document.querySelector(".stage p"), box = question.getBoundingClientRect();
    const seen = [box.left + 9, box.right - 9].every((x) => document.elementFromPoint(x, box.top + 9) === question);
    const within = (tool) => tool.getBoundingClientRect().right <= tool.closest("figure").getBoundingClientRect().right;
    return seen && [...document.querySelectorAll(".tools button")].every(within);
}"""


def forms(folder):
    items, maps = make_items(folder, [0]).assign(question=QUESTION), study.Pyramids(folder / "zoom")
    worded = items.assign(option_texts=[["The old mill by the river", "The church with two towers", "The town hall"]])
    answers = [{"answer": text, "flags": [], "why": ""} for text in ("Mill Road", "Oak Lane")]
    return {
        "choice": study.ChoiceTask("Choice", [], worded),
        "zoomed": study.ChoiceTask("Zoomed", [], worded, maps=maps),
        "open": study.OpenTask("Open", [], items, maps, {}),
        "position": study.form_for(position_task(folder, 1), study.Study(practice=0), folder),
        "review": study.ReviewTask("Review", [], items.assign(answers=[answers]), maps),
        "verdict": study.VerdictTask("Verdict", [], items.assign(images=[[]], reference="7", candidate="Seven. " * 30)),
    }


def test_every_form_is_usable_above_a_keyboard_and_on_a_small_phones_side(page, tmp_path):
    for name, form in forms(tmp_path).items():
        with start(form, tmp_path / name) as served:
            enter(page, served, "Ann")
            at(page, "Item 1 of 1")
            for width, height in ((390, 380), (667, 320)):
                page.set_viewport_size({"width": width, "height": height})
                controls = ".options button, .buttons button:visible, .grading button, .scrolled > .field input"
                assert fits(page, controls, page.locator(controls).count(), 44), (name, width)
                assert fits(page, ".frame, .stage img", 0 if name == "verdict" else 2, 90), (name, width)
                assert page.evaluate(IS_CLEAR), (name, width)


def test_a_flag_on_a_choice_reaches_the_researcher_and_its_reason_answers_nothing(page, tmp_path):
    with start(study.form_for(choice_task(tmp_path, 2), study.Study(practice=0), tmp_path), tmp_path) as served:
        enter(page, served, "Ann")
        question = at(page, "Item 1 of 2")
        page.get_by_text("Flag", exact=True).click()
        page.get_by_label("Cannot be answered").check()
        page.keyboard.press("Escape")
        page.keyboard.press("a")
        expect(page.get_by_text("Please say in a few words")).to_be_visible()
        page.keyboard.type("=<b>a cab</b>\n")
        page.keyboard.press("b")
        at(page, "Item 2 of 2")
        page.keyboard.press("c")
        expect(page.get_by_text("Thank you")).to_be_visible()
        page.goto(served.researcher_link)
        expect(page.locator("#flags")).to_contain_text(f"{question}AnnCannot be answered=<b>a cab</b>B")
        expect(page.locator("#judge")).to_be_hidden()
    flagged = [["B", "Cannot be answered", "=<b>a cab</b>"], ["C", "", ""]]
    assert saved(tmp_path)[["response", "flags", "note"]].values.tolist() == flagged
    assert pd.read_csv(tmp_path / "study.csv")["note"][0] == "'=<b>a cab</b>"


@pytest.mark.parametrize(("make", "response"), [(choice_task, "A"), (position_task, {"x": 1, "y": 2, "heading": 3})])
def test_a_task_has_its_own_flags_and_a_flag_needs_its_reason(tmp_path, make, response):
    task = make(tmp_path, 1)
    task.flags = {"Night": "It is too dark."}
    with start(study.form_for(task, study.Study(practice=0), tmp_path), tmp_path) as served:
        ann = Visitor(served.url, "Ann")
        turn = ann.deal()
        for flags, why in ([["Something else"], "Why"], [["Night"], " "], [["Night"], "x" * 1001], [[], "Why"]):
            assert ann.answer(turn, response, flag={"flags": flags, "why": why}).status == 400
        assert ann.answer(turn, response, flag={"flags": ["Night"], "why": "Black."}).json["kept"]
        assert [(each["flags"], each["note"]) for each in overview(served)["flags"]] == [("Night", "Black.")]


def test_typing_goes_where_it_is_meant_after_pause_a_stray_click_and_a_tick(page, tmp_path):
    with start(study.form_for(text_task(tmp_path, 1), study.Study(practice=0), tmp_path), tmp_path) as served:
        enter(page, served, "Ann")
        at(page, "Item 1 of 1")
        press(page, "Pause after this one")
        page.keyboard.type("Mi")
        page.locator("#pause").press("Enter")
        page.keyboard.type("ll ")
        page.locator("#count").click()
        page.keyboard.type("Road")
        page.get_by_text("This is a bad question").click()
        page.get_by_label("Vague or ambiguous").check()
        page.keyboard.type("Two roads\n")
        expect(page.get_by_text("Thank you")).to_be_visible()
    assert saved(tmp_path).response.item() == {
        "answer": "Mill Road",
        "flags": ["Vague or ambiguous"],
        "why": "Two roads",
    }


def test_enter_chooses_a_focused_tag_and_then_saves(page, tmp_path):
    items = make_items(tmp_path, [0]).assign(context="Why?", text="A trace.")
    with start(study.TaggingTask("Tags", [], items, {"Mirror": "", "Guess": ""}), tmp_path) as served:
        enter(page, served, "Ann")
        at(page, "Item 1 of 1")
        page.get_by_role("button", name="Mirror").focus()
        for key in ("Space", "Tab", "Enter", "Enter"):
            page.keyboard.press(key)
        expect(page.get_by_text("Thank you")).to_be_visible()
    assert saved(tmp_path).response.item() == {"Mirror": "", "Guess": ""}
