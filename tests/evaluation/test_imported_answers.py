"""Answers made elsewhere are scored only on the items that were asked, and their failures are not wrong answers."""

import shutil
import zipfile

import pandas as pd
import pytest
from fake_servers import completion, serving
from PIL import Image

from mapreason import InputError, evaluation, m2sv, mapqa, read_predictions

OTHER_ITEMS = "these answers may have been given to other items"


@pytest.fixture(scope="module")
def deals(tmp_path_factory, repository):
    """One town's benchmark under two seeds, which share junctions and ids."""
    files, folders = {"town": repository / "data/test.osm.pbf"}, []
    for seed in (0, 1):
        folders.append(folder := tmp_path_factory.mktemp("deal"))
        blueprint, _ = m2sv.sample(files, m2sv.Sampling(), seed)
        m2sv.write_blueprint(blueprint.sort_values("id").head(45).assign(split="test"), folder / "blueprint.jsonl")
        imagery = m2sv.RenderedImagery(files, m2sv.Rendering(size=64, workers=1))
        m2sv.build_dataset(folder / "blueprint.jsonl", imagery, folder / "dataset")
    return folders


@pytest.fixture
def build(deals, tmp_path):
    def build(seed):
        shutil.copytree(deals[seed], tmp_path / "run", dirs_exist_ok=True, copy_function=shutil.copy)
        items = m2sv.built_items(tmp_path / "run", seed)
        return items, evaluation.list_items(m2sv.ArrowTask(items), tmp_path / "run")

    return build


def score(path, items):
    return evaluation.import_answers(path, m2sv.ArrowTask(items), items.image_map[0].parents[2])


def answered(listing, items, path, columns):
    table = pd.read_csv(listing, dtype=str)
    table[columns].assign(prediction=table.id.map(items.set_index("id").answer)).to_csv(path, index=False)
    return path


@pytest.mark.slow
@pytest.mark.parametrize("columns", [["id"], ["id", "version"], ["id", "image_map", "image_sv"]], ids=" ".join)
@pytest.mark.parametrize("scored_first", [True, False])
def test_right_answers_are_refused_once_the_letters_are_dealt_again(build, tmp_path, columns, scored_first):
    items, listing = build(0)
    path = answered(listing, items, tmp_path / "mine.csv", columns)
    if scored_first:
        assert score(path, items).correct.all()
    dealt_again, listing = build(1)
    if scored_first:  # Saving it again, a row shorter, does not make it new.
        pd.read_csv(path, dtype=str)[1:].to_csv(path, index=False, sep=";")
    with pytest.raises(InputError, match=OTHER_ITEMS):
        score(path, dealt_again)
    fresh = answered(listing, dealt_again, tmp_path / "fresh.csv", columns)
    if columns == ["id"]:  # Nothing tells which of the two deals it answers.
        with pytest.raises(InputError, match="keep its `version` column"):
            score(fresh, dealt_again)
    else:
        assert score(fresh, dealt_again).correct.all()
        assert score(path, build(0)[0]).correct.all()


@pytest.mark.slow
def test_a_list_with_answers_is_kept_and_the_new_items_get_another(build):
    items, listing = build(0)
    before = answered(listing, items, listing, ["id", "question", "version"]).read_bytes()
    assert build(0)[1] == listing
    dealt_again, other = build(1)
    assert listing.read_bytes() == before and other != listing
    assert score(answered(other, dealt_again, other, ["id", "version"]), dealt_again).correct.all()


@pytest.mark.slow
def test_our_own_log_is_refused_once_its_items_have_changed(build, tmp_path):
    items, _ = build(0)
    (prompt := tmp_path / "prompt.txt").write_text("Which of {options}?")
    with serving(lambda request: completion("Final answer: A")) as server:
        m2sv.evaluate(evaluation.OpenAIModel(model="m", base_url=server.url), items, tmp_path / "run", prompt)
    (log,) = tmp_path.glob("run/predictions/*/predictions.jsonl")
    logs = [log, shutil.copy(log, tmp_path / "copy.jsonl")]
    assert [len(score(each, items)) for each in logs] == [len(items)] * 2
    dealt_again, _ = build(1)
    for each in logs:
        with pytest.raises(InputError, match=OTHER_ITEMS):
            score(each, dealt_again)
    with pytest.raises(InputError, match=OTHER_ITEMS):
        read_predictions(log, tmp_path / "run/blueprint.jsonl")


@pytest.fixture
def questions(tmp_path):
    Image.new("RGB", (40, 30), "tan").save(tmp_path / "map.png")
    (tmp_path / "q.csv").write_text("id,question,answer,image\n" + "".join(f"{n},Q{n}?,a,map.png\n" for n in IDS))
    return mapqa.save_questions(mapqa.read_questions(tmp_path / "q.csv"), tmp_path / "run", tmp_path)


IDS = ["103", "104", "105", "7.0", "2051570421"]


def imported(tmp_path, questions, text, **options):
    (tmp_path / "mine.csv").write_text(text)
    return evaluation.import_answers(
        tmp_path / "mine.csv", mapqa.MapTask(questions), tmp_path / "run", **options
    ).set_index("id")


def test_ids_that_a_spreadsheet_saved_as_numbers_match_or_are_refused(tmp_path, questions):
    with pytest.warns(UserWarning, match=r"1 id \(9\) unknown, and left out"):
        replies = imported(tmp_path, questions, "id;reply\n103.0;a\n104,00;b\n7.0;c\n9;d\n")
    assert replies.raw.to_dict() == {"103": "a", "104": "b", "7.0": "c"}
    for rounded in ("2.05157E+09", "2E+09", '"2,05157e+09"'):
        with pytest.raises(InputError, match=r"row 3: the id was rounded by a spreadsheet"):
            imported(tmp_path, questions, f"id,reply\n103,a\n{rounded},b\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row", "status"),
    [
        *(("ERROR,,", "error"), ("[error],,", "error"), ("Error: rate limit,,", "error"), ("B,Error,", "error")),
        *((",FAILED,", "error"), (",timed out,", "error"), (",500,", "error"), (",,Connection reset", "error")),
        *(
            ("B,length,", "truncated"),
            (",content_filter,", "refused"),
            ("B,ok,none", "complete"),
            ("B,200,", "complete"),
        ),
        *(("Errors aside it is B,,", "complete"), (",,", "complete")),
    ],
)
def test_a_failed_request_is_an_error_in_both_benchmarks(tmp_path, questions, row, status):
    assert imported(tmp_path, questions, f"id,reply,Status,error\n103,{row}\n104,A,,\n").status["103"] == status
    assert list(read_predictions(tmp_path / "mine.csv").status) == [status, "complete"]


def test_the_prompt_of_imported_answers_is_shown(tmp_path, questions):
    assert imported(tmp_path, questions, "id,reply\n103,a\n", prompt="terse").prompt.item() == "terse"
    assert imported(tmp_path, questions, "id,reply,prompt\n103,a,step by step\n").prompt.item() == "step by step"


@pytest.mark.parametrize("columns", [["id"], ["id", "version"]], ids=" ".join)
def test_answers_about_a_map_that_has_since_changed_are_refused(tmp_path, questions, columns):
    text = pd.read_csv(evaluation.list_items(mapqa.MapTask(questions), tmp_path / "run"), dtype=str)[columns].assign(
        reply="a"
    )
    assert len(imported(tmp_path, questions, text.to_csv(index=False))) == len(IDS)
    Image.new("RGB", (40, 30), "navy").save(tmp_path / "map.png")
    with pytest.raises(InputError, match=OTHER_ITEMS):
        imported(tmp_path, questions, text.to_csv(index=False))


def test_a_workbook_is_refused_as_one(tmp_path):
    with zipfile.ZipFile(tmp_path / "mine.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/workbook.xml", "<workbook/>" * 99)
    with pytest.raises(InputError, match=r"mine\.xlsx: this is a workbook"):
        read_predictions(tmp_path / "mine.xlsx")
