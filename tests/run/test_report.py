"""The report and its viewer, as a reviewer gets them: unpacked somewhere else, and opened with no network."""

import base64
import json
import re
import shlex
import shutil
import zipfile
from contextlib import chdir
from dataclasses import replace
from urllib.parse import urlencode

import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect
from reported_run import ITEMS, LOOKER, MARKUP, SWAP, TALKER, faults, scored, with_page, write_report

from mapreason import InputError, m2sv, mapqa, notebook
from mapreason._io import journal
from mapreason._pipeline import viewer
from mapreason._pipeline.plan import make_plan
from mapreason._pipeline.results import SavedRun
from mapreason.cli import _parser

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*(the model is down|failed or):UserWarning")]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mine #1 é")
    run, items, scores = scored(folder)
    tag = {"dataset": "mine test", "run": TALKER, "tagger": "T", "kind": "model-labelled"}
    tags = [tag | {"id": "j4-0", "tags": {SWAP: "landmark4"}}, tag | {"id": "j5-0", "tags": {SWAP: "never said"}}]
    m2sv.Gallery(scores, items, pd.DataFrame(tags)).save_tags(run.data)
    with_page(folder, run, items, scores)
    write_report(folder)
    return folder


@pytest.fixture(scope="module")
def unpacked(made, tmp_path_factory):
    target = tmp_path_factory.mktemp("elsewhere")
    with zipfile.ZipFile(shutil.make_archive(target / "report", "zip", made / "data/mine/notebooks")) as archive:
        archive.extractall(target / "a report")
    return target / "a report"


@pytest.fixture
def offline(page):
    page.context.set_offline(True)
    page.on("dialog", lambda dialog: pytest.fail("a reply was run as a script"))
    return page


def visit(page, report, **state):
    page.goto(f"{(report / 'items.html').as_uri()}#{urlencode(state)}")


def listed(page, *numbers):
    expect(page.locator(".list button")).to_have_count(len(numbers))
    expect(page.locator(".bar output")).not_to_contain_text("searched")
    assert sorted(page.locator(".list button").all_text_contents()) == sorted(f"j{n}-0" for n in numbers)


def loaded(page, selector):
    page.wait_for_function("all => [...document.querySelectorAll(all)].every((each) => each.complete)", arg=selector)
    return page.eval_on_selector_all(selector, "all => all.map((each) => each.naturalWidth)")


def test_the_index_has_every_figure_with_its_caption_and_files_and_no_link_is_broken(unpacked):
    index, page = ((unpacked / name).read_text() for name in ("index.html", "04_zero_shot_eval.html"))
    assert faults(unpacked) == []
    assert index.index("Leaderboard") < index.index('<figure id="04_figure9_all"') < index.index('id="04_first_item"')
    assert "After Figure 9 of the paper.</b> All." in index and "<b>co" not in index
    for name in ("04_figure9_all.pdf", "04_figure9_all.csv", "04_table1_counts.tex", "leaderboard.tex"):
        assert f'href="figures/{name}"' in index
    assert re.search(r'(?s)id="04_figure9_all".*?<details><summary>Its numbers.*?<td>.*?</figure>', index)
    assert "<code>mine</code> profile" in page and "released" not in page
    assert re.findall(r'data-to="[^"]*" href="([^"]*)"', page) == [
        "04_zero_shot_eval.html",
        "figures/04_first_item.png",
    ]


def test_an_unchanged_report_is_left_alone_and_every_page_of_a_stale_one_says_so(made, monkeypatch):
    def files():
        return {path: path.stat().st_mtime_ns for path in made.glob("data/mine/notebooks/**/*.*")}

    before = files()
    monkeypatch.setattr(viewer.Pack, "__init__", lambda *_: pytest.fail("the items were packed again"))
    report = write_report(made)
    assert files() == before and not [path for path in report.glob("*.html") if "Stale: " in path.read_text()]
    write_report(made, "seed=1")
    assert ["`seed` has changed" in path.read_text() for path in report.glob("*.html")] == [True] * 3
    write_report(made)


def test_imagery_with_no_licence_is_shown_here_but_is_in_no_file_of_the_report(tmp_path, offline):
    run, items, scores = scored(tmp_path, licence="")
    with_page(tmp_path, run, items, scores)
    shutil.copy(run.data / "notebooks/04_zero_shot_eval.ipynb", run.data / "notebooks/09_died.ipynb")
    report = write_report(tmp_path)
    pictures = [*run.data.glob("dataset/*/*.jpg"), *run.data.glob("predictions/drawings/**/*.*g")]
    secrets = [path.read_bytes() for path in (*pictures, run.figures / "04_first_item.png")]
    whole = b"".join(path.read_bytes() for path in report.rglob("*.*"))
    assert len(secrets) > 2 * ITEMS and not [x for x in secrets if x in whole or base64.b64encode(x) in whole]
    assert (report / "figures/04_figure9_all.png").exists()
    for name in ("index.html", "04_zero_shot_eval.html", "items.html"):
        offline.goto((report / name).as_uri())
        expect(offline.locator("img[src]")).to_have_count(2)
        assert all(loaded(offline, "img"))
    visit(offline, shutil.copytree(report, tmp_path / "sent/report"))
    expect(offline.locator(".lost")).to_have_text([re.compile("not known to be free to share")] * 2)


def test_the_viewer_shows_whole_replies_as_text_and_filters_searches_steps_and_links(offline, unpacked):
    page = offline
    page.goto((unpacked / "index.html").as_uri())
    page.get_by_role("link", name=TALKER, exact=True).click()
    expect(page.get_by_label("Run", exact=True)).to_have_value(TALKER)
    visit(page, unpacked, item="j4-0", run=TALKER)
    card = page.locator(".run").first
    expect(card).to_contain_text("landmark4 Final answer: A")
    assert MARKUP in card.text_content() and card.locator("img, b:text-is('co')").count() == 0
    expect(card).to_contain_text("Musing on 4")
    expect(card.locator(".tag")).to_have_text(f"{SWAP} (T, model-labelled): “landmark4”")
    expect(page.locator(".mark")).to_have_text(["A: chosen", "B is right"])
    pane, (chosen, right) = page.locator(".pane").first.bounding_box(), page.locator(".mark").all()
    assert chosen.bounding_box()["y"] < pane["y"] + 20 and right.bounding_box()["x"] > pane["x"] + pane["width"] / 2
    assert all(loaded(page, ".pictures img"))

    for state, numbers in [
        ({"run": TALKER, "outcome": "right"}, [0, 3, 6, 9]),
        ({"run": TALKER, "outcome": "wrong", "place": "North"}, [1]),
        ({"outcome": "unparsed"}, [1]),
        ({"outcome": "failed"}, [2]),
        ({"run": TALKER, "against": "Always A"}, [1]),
        ({"run": "Always A", "against": TALKER, "relation": "only run right"}, []),
        ({"tag": SWAP}, [4]),
        ({"difficulty": "3 arrows", "place": "North"}, [0, 1, 2, 3]),
        ({"search": "LANDMARK1"}, [1, 10, 11]),
        ({"search": "$1 \\input{", "run": "Always A"}, []),
        ({"search": "$1 \\input{", "place": "North"}, [0, 1, 3]),
    ]:
        visit(page, unpacked, **state)
        page.reload()
        expect(page.locator(".item > *").first).to_be_visible()
        listed(page, *numbers)
    expect(page.locator(".run mark").first).to_have_text("$1 \\input{")

    page.get_by_label("Place").select_option("South")
    page.keyboard.press("/")
    page.get_by_label("Search replies").fill("")
    page.keyboard.type("landmark")
    page.keyboard.press("Enter")
    listed(page, *range(4, 12))
    for key, place in {"End": 8, "k": 7, "Home": 1, "ArrowRight": 2}.items():
        page.keyboard.press(key)
        expect(page.locator(".bar output")).to_have_text(f"{place} of 8")
    item = page.locator(".list button").nth(1).text_content()
    expect(page).to_have_url(re.compile(f"item={item}"))
    page.reload()
    expect(page.locator(".item h2")).to_contain_text(item)
    visit(page, unpacked, item="j4-0", run=TALKER, outcome="right")
    expect(page.get_by_role("alert")).to_contain_text("“j4-0” does not pass")
    visit(page, unpacked, item="gone", run="nobody")
    expect(page.get_by_role("alert")).to_have_text("These results have no run “nobody”, and no item “gone”.")


def test_on_a_phone_the_pages_fit_and_a_solvers_turns_crops_and_samples_are_all_there(offline, unpacked):
    page = offline
    page.set_viewport_size({"width": 390, "height": 700})
    for name in ("index.html", "04_zero_shot_eval.html", "items.html"):
        page.goto((unpacked / name).as_uri())
        expect(page.locator("img").first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.get_by_role("button", name="Filters").click()
    page.get_by_label("Run", exact=True).select_option(LOOKER)
    expect(page.locator(".bar output")).to_have_text(re.compile(" of 3"))
    card = page.locator(".run").first
    expect(card).to_contain_text("of 2 replies right")
    expect(card.locator(".turn small")).to_have_text(["user", "assistant", "tool", "user", "assistant"])
    expect(card).to_contain_text("crop(image=1, left=100")
    card.get_by_text("sample 2").click()
    expect(card.locator(".turn img")).to_have_count(6)
    assert all(loaded(page, ".turn img")) and page.evaluate("document.documentElement.scrollWidth") == 390
    expect(page.get_by_role("button", name="Next item")).to_be_in_viewport()


def test_mapqa_shows_a_map_of_any_format_that_zooms_with_the_reference_and_the_judges_reasons(tmp_path, offline):
    (tmp_path / "params").mkdir()
    (tmp_path / "params/mine.yml").write_text("benchmark: mapqa\n")
    Image.effect_noise((3000, 2000), 40).save(tmp_path / "scan.tif")
    (tmp_path / "questions.csv").write_text("question,answer,image\nWhich <i>town</i>?,Ogden,scan.tif\n")
    data = tmp_path / "data/mine"
    asked = mapqa.save_questions(mapqa.read_questions(tmp_path / "questions.csv"), data, tmp_path)
    mapqa.save_replies(mapqa.ask(lambda request: "Final answer: Provo", asked, data, "blind"), data)
    judged = mapqa.judge(mapqa.read_replies(data), None, data).assign(judge_raw="Provo is not Ogden.")
    mapqa.save_scores(judged, data, {})
    report = write_report(tmp_path)
    assert not list(report.rglob("*.jpg"))

    visit(page := offline, report)
    for words in ("Which <i>town</i>?", "Reference: Ogden", "Put to the judge: Provo", "Provo is not Ogden."):
        expect(page.locator(".item")).to_contain_text(words)
    image = page.locator(".pane img[src]")
    assert loaded(page, ".pane img") == [3000]
    before = image.bounding_box()
    x, y = before["x"] + 0.8 * before["width"], before["y"] + 0.3 * before["height"]
    page.mouse.dblclick(x, y)
    after = image.bounding_box()
    assert after["width"] == pytest.approx(2 * before["width"], abs=2)
    assert (after["x"] + 0.8 * after["width"], after["y"] + 0.3 * after["height"]) == pytest.approx((x, y), abs=3)
    page.get_by_role("button", name="Full size").click()
    assert image.bounding_box()["width"] == pytest.approx(3000, abs=5)


def test_the_widget_sends_parts_and_images_when_asked_and_keeps_none_in_its_state(made, monkeypatch):
    with chdir(made):
        widget = notebook.viewer("mine", run=TALKER)
        with pytest.raises(InputError, match="did you mean 'outcome'"):
            notebook.viewer("mine", outcom="wrong")
    sent = []
    monkeypatch.setattr(widget, "send", lambda message, buffers=(): sent.append([message, *buffers]))
    for asked in ({"part": "index"}, {"part": "0"}, {"image": str(made / "params/mine.yml")}):
        widget._answer(widget, asked | {"ticket": "1"}, [])
    index, items = (json.loads(content) for _, content in sent[:2])
    widget._answer(widget, {"image": items[0]["images"][0], "ticket": "2"}, [])
    assert len(index["ids"]) == len(items) == ITEMS and "error" in sent[2][0] and sent[3][1].startswith(b"\xff\xd8")
    assert widget.state == {"run": TALKER} and "landmark" not in json.dumps(widget.get_state(), default=str)


def test_each_reply_is_in_its_own_items_part_however_the_parts_are_cut(made, monkeypatch):
    monkeypatch.setattr(viewer, "MAX_PART_ITEMS", 5)
    saved = SavedRun.find(made)
    shuffled = [replace(each, scores=each.scores.sample(frac=1, random_state=0)) for each in saved.results]
    packed = viewer.Pack(replace(saved, results=shuffled), lambda path, shareable: path.name)
    index, items = packed.index(), [item for number in range(packed.parts) for item in packed.part(number)]
    found = [
        (item_id, index["runs"][reply["run"]]["name"], reply.get("raw", ""))
        for item_id, item in zip(index["ids"], items, strict=True)
        for reply in item["replies"]
    ]
    assert packed.parts == 3 and sorted(found) == sorted(saved.scores[["id", "run", "raw"]].itertuples(False, None))


def test_runs_that_a_notebook_keeps_off_the_leaderboard_are_viewed_once(tmp_path):
    run, _, scores = scored(tmp_path, solvers=False)
    m2sv.save_scores(scores.replace({"run": {TALKER: "voting"}}), run.data, "experiments/13")
    assert set(m2sv.read_scores(run.data)["run"]) == {"Always A", TALKER}
    assert SavedRun.find(run.data).scores["run"].value_counts().to_dict() == dict.fromkeys(
        ["Always A", TALKER, "voting"], ITEMS
    )


def test_by_hand_a_file_beside_the_notebook_is_found_and_advice_is_a_command_that_works(made, monkeypatch):
    (made / "notebooks").mkdir()
    (made / "notebooks/answers.csv").write_text("id,pred\nj0-0,A\n")
    monkeypatch.chdir(made / "notebooks")
    try:
        run, _ = notebook.begin("04_zero_shot_eval", {"profile": "mine", "out": "there", "predictions": "answers.csv"})
        advice = notebook.command(run, "06")
    finally:
        journal.keep(None)
    assert run.predictions[0].path == made / "notebooks/answers.csv"
    monkeypatch.chdir(made)
    options = _parser().parse_args(shlex.split(advice)[1:])
    plan = make_plan(options.profile, options.only, options.set, options.out)
    assert [path.name[:2] for path in plan.steps] == ["01", "02", "05", "06"]
    assert (plan.run.data, plan.run.predictions) == (run.data, run.predictions)
