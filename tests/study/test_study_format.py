"""The stored database and the exported CSV."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pandas as pd
import pytest
from study_support import Visitor, make_task, saved, start

from mapreason import InputError, m2sv, study

# A database in format 1. Every later release must open it, so it is never edited.
FORMAT_1 = """
PRAGMA application_id = 1836217204;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE answers (
    person TEXT NOT NULL,
    turn INTEGER NOT NULL,
    showing TEXT NOT NULL,
    response TEXT NOT NULL,
    correct INTEGER,
    seconds REAL NOT NULL,
    hidden_seconds REAL NOT NULL,
    input TEXT NOT NULL,
    window_width INTEGER NOT NULL,
    answered_at TEXT NOT NULL,
    PRIMARY KEY (person, turn),
    FOREIGN KEY (person, turn) REFERENCES turns
);
INSERT INTO "answers" VALUES('link-01',1,'1','"A"',0,2.5,0.0,'mouse',1280,'2026-12-25T13:02:01.836+00:00');
INSERT INTO "answers" VALUES('link-01',2,'1','"B"',1,7.25,3.0,'mouse',1280,'2026-12-25T13:02:01.856+00:00');
CREATE TABLE items (
    fingerprint TEXT PRIMARY KEY,
    kind TEXT NOT NULL,
    id TEXT NOT NULL,
    images TEXT NOT NULL,
    content TEXT NOT NULL
);
INSERT INTO "items" VALUES('a17c9eb5950e5d7b','choice','warm','["af35d67c5af706e2"]',
    '{"question": "Which?", "options": ["A", "B"], "answer": "B"}');
INSERT INTO "items" VALUES('87177bd0ceddc410','choice','one','["af35d67c5af706e2"]',
    '{"question": "Which?", "options": ["A", "B"], "answer": "B"}');
INSERT INTO "items" VALUES('017043cbbfb58c3c','choice','two','["af35d67c5af706e2"]',
    '{"question": "Which?", "options": ["A", "B"], "answer": "B"}');
CREATE TABLE people (
    person TEXT PRIMARY KEY,
    folded TEXT NOT NULL UNIQUE,
    token TEXT NOT NULL UNIQUE
);
INSERT INTO "people" VALUES('link-01','link-01','00000000000000000000000000000000');
CREATE TABLE showings (
    person TEXT NOT NULL,
    turn INTEGER NOT NULL,
    showing TEXT NOT NULL,
    PRIMARY KEY (person, turn, showing),
    FOREIGN KEY (person, turn) REFERENCES turns
);
INSERT INTO "showings" VALUES('link-01',1,'1');
INSERT INTO "showings" VALUES('link-01',2,'0');
INSERT INTO "showings" VALUES('link-01',2,'1');
CREATE TABLE turns (
    person TEXT NOT NULL REFERENCES people,
    turn INTEGER NOT NULL,
    fingerprint TEXT NOT NULL REFERENCES items,
    task TEXT NOT NULL,
    practice INTEGER NOT NULL,
    PRIMARY KEY (person, turn),
    UNIQUE (person, fingerprint, practice)
);
INSERT INTO "turns" VALUES('link-01',1,'a17c9eb5950e5d7b','t',1);
INSERT INTO "turns" VALUES('link-01',2,'87177bd0ceddc410','t',0);
INSERT INTO "turns" VALUES('link-01',3,'017043cbbfb58c3c','t',0);
COMMIT;
"""


def execute(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def test_format_1_is_read_and_its_study_carries_on(tmp_path):
    execute(tmp_path / "study.sqlite", FORMAT_1)
    original = (tmp_path / "study.sqlite").read_bytes()
    (tmp_path / "a.pgm").write_bytes(b"P5 1 1 255 \x80")
    common = {"images": [tmp_path / "a.pgm"], "question": "Which?", "options": ["A", "B"], "answer": "B"}
    items = pd.DataFrame([{"id": name} | common for name in ("warm", "one", "two")])
    task = study.ChoiceTask("t", [], items[1:], items[:1])
    assert saved(tmp_path, task).iloc[:, :10].values.tolist() == [
        ["link-01", "warm", 1, "A", False, 2.5, 0, True, pd.Timestamp("2026-12-25T13:02:01.836Z"), False],
        ["link-01", "one", 1, "B", True, 7.25, 3, False, pd.Timestamp("2026-12-25T13:02:01.856Z"), True],
    ]
    assert (tmp_path / "study.sqlite").read_bytes() == original
    with start(task, tmp_path, people=1) as server:
        Visitor(f"{server.url}#{'0' * 32}").finish()
    assert (tmp_path / "study.sqlite.format-1").read_bytes() == original
    assert saved(tmp_path, task)["id"].tolist() == ["warm", "one", "two"]


@pytest.fixture(params=["75f01c0", "b494a43", "format-2"])
def earlier_study(request, repository, tmp_path):
    """A task of 8 items, on 4 of which each release ran a study: link-01 finished, and link-02 answered two."""
    execute(tmp_path / "annotations.sqlite", (repository / f"tests/stored/studies-1/{request.param}.sql").read_text())
    rows = []
    for n in range(8):
        (image := tmp_path / f"{n}.pgm").write_bytes(b"P5 1 1 255 " + bytes([100 + n]))
        rows.append({"id": f"j{n}", "answer": "AB"[n % 2], "image_map": image, "image_sv": image})
    return m2sv.ArrowTask(pd.DataFrame(rows).assign(options=[["A", "B"]] * 8, dataset="town"))


def reopen(task, folder, new=False, **settings):
    """As a notebook does, which knows nothing of the settings that the study had."""
    form = study.form_for(task, study.Study(), folder)
    return study.serve(form, folder / "annotations.sqlite", study.Study(port=0, **settings), new=new)


def test_an_earlier_releases_study_keeps_its_items_links_and_finishers(earlier_study, tmp_path, caplog):
    database, task = tmp_path / "annotations.sqlite", earlier_study
    original, before = database.read_bytes(), study.read_answers(database, names=True)
    with closing(sqlite3.connect(database)) as db:
        tokens = dict(db.execute("SELECT person, token FROM people"))
    assert study.participants(task, tmp_path)[["answered", "total"]].to_numpy().tolist() == [[4, 4], [2, 4]]
    assert database.read_bytes() == original

    with reopen(task, tmp_path, **({} if b"study.people" in original else {"people": 3})) as server:
        first, second, third = map(Visitor, server.links.values())
        assert [first.token, second.token, third.token] == list(tokens.values())
        assert first.deal()["turn"] is None and third.deal().items() >= {"practice": True, "total": 1}.items()
        assert second.deal().items() >= {"turn": 4, "answered": 2, "total": 4}.items()
        second.finish()
    assert not caplog.text and next(tmp_path.glob("*.format-*")).read_bytes() == original
    pd.testing.assert_frame_equal(study.read_answers(database, names=True).head(8), before)
    for image in tmp_path.glob("*.pgm"):
        image.unlink()
    assert study.scores(task, tmp_path).groupby("run")["correct"].sum().tolist() == [2, 2]


def test_answers_to_images_redrawn_before_the_upgrade_are_named_as_such(earlier_study, tmp_path):
    for image in tmp_path.glob("*.pgm"):
        image.write_bytes(b"P5 1 1 255 \x00")
    original = (tmp_path / "annotations.sqlite").read_bytes()
    with pytest.raises(InputError, match=r"earlier images.*--new"):
        reopen(earlier_study, tmp_path)
    reopen(earlier_study, tmp_path, new=True).stop()
    people = study.participants(earlier_study, tmp_path)
    gone = m2sv.ArrowTask(pd.DataFrame(columns=["id", "answer"]))
    assert study.participants(gone, tmp_path)["earlier"].tolist() == [4, 2] and study.scores(gone, tmp_path).empty
    assert people["earlier"].tolist() == [4, 2] and people["left_out"].str.contains("earlier images").all()
    assert next(tmp_path.glob("*.format-*")).read_bytes() == original


@pytest.mark.parametrize(
    ("prepare", "message"),
    [
        (lambda path: execute(path, FORMAT_1 + "PRAGMA user_version = 99"), "format 99.*upgrade mapreason"),
        (lambda path: execute(path, "CREATE TABLE other (a)"), "not a study database"),
        (lambda path: path.write_text("person,id\n" * 50), "cannot be opened as a study database"),
    ],
)
def test_other_files_are_refused_and_left_alone(tmp_path, prepare, message):
    prepare(path := tmp_path / "study.sqlite")
    before = path.read_bytes()
    with pytest.raises(InputError, match=message):
        saved(tmp_path)
    with pytest.raises(InputError, match=message):
        start(make_task(tmp_path), tmp_path)
    assert path.read_bytes() == before


def test_a_write_cut_short_is_rolled_back_on_reading(tmp_path):
    execute(tmp_path / "study.sqlite", FORMAT_1)
    script = "PRAGMA cache_size = 1; BEGIN; DELETE FROM answers; UPDATE items SET content = zeroblob(500000)"
    code = f"import os, sqlite3; db = sqlite3.connect('study.sqlite'); db.executescript({script!r}); os._exit(0)"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert (tmp_path / "study.sqlite-journal").exists()
    assert len(saved(tmp_path)) == 2


def test_an_absent_database_is_empty_and_is_not_created(tmp_path):
    execute(tmp_path / "study.sqlite", FORMAT_1)
    empty = saved(tmp_path / "absent", make_task(tmp_path))
    assert empty.empty and empty.columns.equals(saved(tmp_path).columns)
    study.export(tmp_path / "absent" / "study.sqlite", tmp_path / "answers.csv")
    assert (tmp_path / "answers.csv").read_text() == ",".join(empty.columns) + ",pseudonym\n"
    assert not (tmp_path / "absent").exists()


def test_export_holds_every_answer_and_no_formula(tmp_path):
    with start(make_task(tmp_path, 2, practice=1), tmp_path) as server:
        Visitor(server.url, "=1+1").finish()
    study.export(tmp_path / "study.sqlite", tmp_path / "answers.csv")
    table = pd.read_csv(tmp_path / "answers.csv")
    assert table["person"].tolist() == ["'=1+1"] * 3
    same = ["id", "position", "response", "correct", "seconds", "practice", "fingerprint"]
    assert table[same].values.tolist() == saved(tmp_path)[same].values.tolist()
    with pytest.raises(InputError, match="the database itself"):
        study.export(tmp_path / "study.sqlite", tmp_path / "study.sqlite")
