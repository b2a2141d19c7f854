"""Question files, and the set that notebook 20 saves."""

import csv
import json
import shutil

import nbformat
import pandas as pd
import pytest
from fake_archives import archives, json_lines, picture, released_row
from hypothesis import given, settings
from hypothesis import strategies as st

from mapreason import InputError, mapqa, params, plots
from mapreason.mapqa import fetching
from mapreason.mapqa.questions import version

ANSWERS = ["None", "NA", "null", "nan", "007", "1,200", "3.50", "=1+1", "'=x", "1e3", "TRUE", "0", "a; b", "a\nb", "#1"]


@pytest.fixture
def read(tmp_path):
    def read(content, name="questions.csv"):
        (tmp_path / name).write_text(content, encoding="utf-8")
        return mapqa.read_questions(tmp_path / name)

    return read


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("round-trips")


def write_table(path, rows, delimiter=","):
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=delimiter).writerows([["Question", "Answer", "Image"], *rows])
    return path


def test_released_rows_are_read_and_written_back_as_they_were(read, tmp_path):
    urls = "https://maps.example/key.pdf#page=2, https://www.loc.gov/resource/a/?r=0.1,0.2,0.3,0.4,0"
    text = json_lines(
        [
            released_row(1, "Salem, Mass.png, 1903.png", "https://maps.example/full/!600,600/0/default.jpg"),
            released_row(2, "Legend.png, Reno, Nevada.png", urls, multi_map=True),
            released_row(3, "Reno,Nevada, legend", urls, multi_map=True, **{"Multi-Part / Chained": True}),
        ]
    )
    questions = read(text, "eval_500.jsonl")
    assert list(questions.images) == [
        ["Salem, Mass.png, 1903.png"],
        ["Legend.png", "Reno, Nevada.png"],
        ["Reno,Nevada", "legend"],
    ]
    assert list(questions["map"][1:]) == ["Reno, Nevada.png", "Reno,Nevada"]
    assert questions.urls[1] == urls.split(", ")
    assert (questions.skills[0], questions.complexity[0], questions.origin[0]) == (["Counting", "Direction"], 4, "")
    assert list(questions.multi_part) == [False, False, True] and questions.seconds.isna().all()
    mapqa.write_questions(questions, tmp_path / "again.jsonl")
    assert (tmp_path / "again.jsonl").read_text() == text


@pytest.mark.parametrize("delimiter", ",;\t")
def test_answers_in_a_table_stay_as_typed(tmp_path, delimiter):
    path = write_table(tmp_path / "a.csv", [[f"Q{n}?", each, "a.png"] for n, each in enumerate(ANSWERS)], delimiter)
    assert list(mapqa.read_questions(path).answer) == ANSWERS


@pytest.mark.parametrize("layout", ["{}", "[{}]", "[\n{}\n]\n"])
def test_answers_that_are_json_numbers_keep_their_digits(read, layout):
    answers = ["3.50", "0", "1e3", "12345678901234567890", "false"]
    rows = [f'{{"id": {n}, "question": "Q", "answer": {each}, "image": "a.png"}}' for n, each in enumerate(answers)]
    questions = read(layout.format(("\n" if layout == "{}" else ",\n").join(rows)), "a.json")
    assert (list(questions.answer), list(questions.id)) == (answers, list("01234"))


@pytest.mark.parametrize(
    ("cell", "images"),
    [
        ("a.png, b.JPG", ["a.png", "b.JPG"]),
        ("a.png;b.png", ["a.png", "b.png"]),
        ("['a, 1.png', 'b.png']", ["a, 1.png", "b.png"]),
        ("Salem, Mass.png", ["Salem, Mass.png"]),
        ("a.png,b.png", ["a.png,b.png"]),
        ("[1903] a.png", ["[1903] a.png"]),
        ("real.png, copy.png", ["real.png, copy.png"]),
    ],
)
def test_an_unmarked_cell_is_split_only_where_that_is_plain(tmp_path, cell, images):
    (tmp_path / "real.png, copy.png").touch()
    assert mapqa.read_questions(write_table(tmp_path / "a.csv", [["Q", "A", cell]])).images[0] == images


def test_optional_columns_and_other_names_for_them(read):
    questions = read(
        "Label,Question,Image 1,Image 2,Map,Map type,Seconds\nA,Q,n.png,s.png,Ohio,natural world,12.5\n"
        "A,Q,https://maps.example/a.jpg,,,Mine,\nA,Q,1900/a.png\nA,Q,1950/a.png\nA,R,./1950\\a.png\n"
    )
    assert list(questions["map"]) == ["Ohio", "https://maps.example/a.jpg", "1900/a.png", "1950/a.png", "1950/a.png"]
    assert (questions.images[0], questions.urls[1]) == (["n.png", "s.png"], ["https://maps.example/a.jpg"])
    assert (list(questions.topic[:2]), questions.seconds[0]) == (["Natural World", "Mine"], 12.5)


def test_an_id_survives_a_new_row_and_a_corrected_answer(read):
    before = read("question,answer,image\nQ,1,a.png\nQ,1,b.png\n")
    after = read("question,answer,image\nNew,1,a.png\nQ,2,a.png\nQ,1,b.png\n")
    assert list(after.id[1:]) == list(before.id) and after.id.is_unique
    typed, pasted = (read(f"question,answer,image\n{each},1,a.png\n") for each in ("In Åbo?", "In\xa0A\u030abo?"))
    assert typed.id[0] == pasted.id[0]


def test_seconds_as_a_spreadsheet_saves_them(read):
    assert list(read("question;answer;image;seconds\nQ;A;a;12,5\nR;A;a;N/A\n").seconds.fillna(-1)) == [12.5, -1]
    with pytest.raises(InputError, match="line 2: seconds is '1,250'"):
        read("question;answer;image;seconds\nQ;A;a;1,250\n")


GOOD = '{"question": "Q", "answer": "A", "image": "a.png"}\n'


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.csv",
            'question,answer,image\n"Q\nQ",A,a\n\nR, ,a\n,A,\n',
            "line 5: there is no answer\n.*line 6: .*no image",
        ),
        (
            "a.csv",
            "question,answer,image\nQ,A,a\nQ,B,a\n",
            "line 3: the same question about the same image as on line 2",
        ),
        ("a.csv", "id,question,answer,image\n1,Q,A,a\n1,R,B,a\n", "line 3: the same id, '1', as on line 2"),
        ("a.csv", "question,answer,image\nQ,1,200,a.png\n", "line 2: 4 cells under 3 columns"),
        ("a.csv", "question,answer,image,multi_map\nQ,A,a.png,yes\n", "line 2: multi_map is true"),
        ("a.csv", "question,answer,image,seconds\nQ,A,a.png,soon\n", "line 2: seconds is 'soon'"),
        ("a.csv", 'question,answer,image,url\nQ,A,"a.png, b.png",http://a\n', r"line 2: 2 image\(s\) but 1 address"),
        ("a.csv", "question,answer,image\n", "no questions"),
        ("a.csv", "question,image\nQ,a\n", "no header line"),
        ("a.csv", "question,answer,photo\nQ,A,a\n", "no column 'image', only question, answer, photo"),
        ("a.xlsx", "", "save it as CSV"),
        ("a.jsonl", GOOD + "\n" + GOOD[:30], "line 3: not a whole JSON object"),
        ("a.jsonl", GOOD.replace('"A"', "NaN"), "line 1: there is no answer"),
        ("a.jsonl", GOOD.replace('"A"', '["A", "B"]'), "line 1: answer is"),
        ("a.jsonl", GOOD.replace('"A"', '"A", "Answer": "B"'), "line 1: more than one key means 'answer'"),
        ("a.json", f"[{GOOD},", "never closed"),
        ("a.json", "[" * 5000, "line 1: not a whole JSON object"),
    ],
)
def test_an_unusable_row_is_named_by_its_line(read, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(content, name)


texts = st.text("07.,;\"'=#[{\\ \t\r\n\x00\x85\u2028é北🙂aN", min_size=1).map(str.strip).filter(bool)
names = st.lists(st.sampled_from(["a", "b c", ".png", ", ", ",", ";", "['", "']"]), min_size=1).map("".join)
names = names.map(str.strip)


@pytest.mark.slow
@settings(max_examples=40)
@given(texts, texts, st.lists(st.tuples(names, names), min_size=1, max_size=3), st.lists(names), st.floats(0, 1e6))
def test_written_questions_read_back_the_same(scratch, question, answer, maps, skills, seconds):
    row = {"id": "7", "question": question, "answer": answer, "skills": skills, "seconds": seconds, "map": "Ohio"}
    row |= {"images": [name for name, _ in maps], "urls": [f"https://maps.example/{path}" for _, path in maps]}
    mapqa.write_questions(pd.DataFrame([row]), scratch / "a.jsonl")
    assert mapqa.read_questions(scratch / "a.jsonl")[list(row)].to_dict("records") == [row]


@settings(max_examples=40)
@given(texts.filter(lambda text: "\r" not in text))
def test_any_answer_in_a_table_is_kept(scratch, answer):
    assert mapqa.read_questions(write_table(scratch / "a.csv", [["Q", answer, "a.png"]])).answer[0] == answer


@pytest.fixture
def questions(tmp_path):
    for name in "abc":
        (tmp_path / "out/maps").mkdir(parents=True, exist_ok=True)
        (tmp_path / f"out/maps/{name}.png").write_text(name)
    (tmp_path / "d.png").write_text("d")
    images = [f"maps/{name}.png" for name in "aaaaabbc"] + ["../d.png"]
    return mapqa.read_questions(
        write_table(tmp_path / "out/a.csv", [[n, "007", each] for n, each in enumerate(images)])
    )


def test_the_saved_set_visits_every_map_before_any_twice_whatever_the_files_order(questions, tmp_path):
    def order(questions, seed):
        return list(mapqa.save_questions(questions, tmp_path / "run", tmp_path / "out", seed=seed).id)

    assert order(questions, 1) != order(questions, 0) == order(questions[::-1], 0)
    assert list(mapqa.load_questions(tmp_path / "run").groupby("map").cumcount()) == [0, 0, 0, 0, 1, 1, 2, 3, 4]


def test_a_moved_run_opens_and_only_a_real_change_alters_its_version(questions, tmp_path):
    mapqa.save_questions(questions, tmp_path / "out/data/mine", tmp_path / "out")
    before = version(tmp_path / "out/data/mine")
    (tmp_path / "far").mkdir()
    out = (tmp_path / "out").rename(tmp_path / "far/moved")
    data = out / "data/mine"
    loaded = mapqa.load_questions(data)
    assert set(loaded.images.explode()) == {tmp_path / "d.png", *out.glob("maps/*")}
    assert version(data) == before
    mapqa.save_questions(loaded.assign(answer="7"), data)
    corrected = version(data)
    (out / "maps/a.png").write_text("redrawn")
    assert len({before, corrected, version(data)}) == 3
    (out / "maps/a.png").unlink()
    with pytest.raises(InputError, match=r"notebook 20 again.*a\.png"):
        mapqa.load_questions(data)


def test_a_saved_set_is_exported_with_images_relative_to_the_new_file(questions, tmp_path):
    saved = mapqa.save_questions(questions, tmp_path / "run", tmp_path / "out")
    mapqa.write_questions(saved, tmp_path / "export/a.jsonl")
    again = mapqa.save_questions(
        mapqa.read_questions(tmp_path / "export/a.jsonl"), tmp_path / "run", tmp_path / "export"
    )
    pd.testing.assert_frame_equal(again, saved)


def test_a_failed_save_names_the_line_and_leaves_no_set(questions, tmp_path):
    saved = mapqa.save_questions(questions, tmp_path / "run", tmp_path / "out")
    (tmp_path / "d.png").unlink()
    with pytest.raises(InputError, match=r"line 10: there is no image .*d\.png"):
        mapqa.save_questions(questions, tmp_path / "run", tmp_path / "out")
    pd.testing.assert_frame_equal(mapqa.load_questions(tmp_path / "run"), saved[:0])
    assert version(tmp_path / "run") == ""


def test_a_version_1_set_still_opens_and_a_later_one_is_refused(repository, tmp_path):
    data = shutil.copytree(repository / "tests/stored/mapqa-questions-1", tmp_path / "stored")
    (row,) = mapqa.load_questions(data).to_dict("records")
    assert (row["answer"], row["images"], row["dataset"]) == ("3.50", [data / "map.png"], "own-stored")
    assert mapqa.read_questions(data / "questions.csv").id[0] == row["id"]
    (data / "question_set.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="upgrade"):
        mapqa.load_questions(data)


def test_the_published_tables_agree_with_each_other():
    table1 = params.published("mapqa_table1").set_index("statistic").value
    for name, rows in (("mapqa_table5", "Map types"), ("mapqa_table6", "Subcategories")):
        table = params.published(name)
        assert (len(table), table.images.sum()) == (table1[rows], table1["Distinct images"])


@pytest.fixture
def run_notebook(repository, tmp_path, monkeypatch):
    """Notebook 20's code in this process, where every host is the stand-in."""

    def run(**parameters):
        scope = {"display": lambda shown: None}
        for cell in nbformat.read(repository / "notebooks/20_mapqa_dataset.ipynb", 4).cells:
            if cell.cell_type == "code":
                exec(cell.source, scope)
            if "parameters" in cell.metadata.get("tags", []):
                scope |= {"profile": "mine", "out": tmp_path, **parameters}
        return mapqa.load_questions(tmp_path / "data/mine")

    monkeypatch.setattr(fetching, "PER_MINUTE", dict.fromkeys(fetching.PER_MINUTE, 1e9))
    monkeypatch.setattr(plots.Figures, "save", lambda self, figure, *_, **__: plots.plt.close(figure))  # It is slow.
    with archives() as run.server, pd.option_context("display.max_rows", 60):
        yield run


@pytest.mark.slow
def test_the_notebook_calls_a_release_whole_only_when_it_is_and_leaves_no_stale_set(run_notebook, tmp_path):
    rows = [released_row(1, "a.jpg", "https://www.loc.gov/item/a/"), released_row(2, "b.png", "https://a.example/b")]
    run_notebook.server.replies["eval_500.jsonl"] = json_lines(rows).encode()
    assert list(run_notebook(release="https://release.example").dataset) == ["mapqa-eval-500-part"]
    assert list(pd.read_csv(tmp_path / "figures/mine/20_maps_to_fetch_by_hand.csv").save_as) == ["b.png"]

    (tmp_path / "data/_downloads/maps-by-hand/b.png").write_bytes(picture((1000, 100), kind="PNG"))
    assert list(run_notebook(release="https://release.example").dataset) == ["mapqa-eval-500"] * 2
    table1 = pd.read_csv(tmp_path / "figures/mine/20_table1.csv", index_col=0)["mapqa-eval-500"]
    assert list(table1[["Distinct images", "Largest image: width", "Mean width"]]) == [2, 800, 900]

    with pytest.raises(InputError, match="line 2: there is no image"):
        run_notebook(questions=write_table(tmp_path / "a.csv", [["Q", "A", "typo.png"]]))
    assert mapqa.load_questions(tmp_path / "data/mine").empty
