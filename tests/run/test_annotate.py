"""`mapreason annotate` and `mapreason export`, with scripted people."""

import gzip
import shlex
import shutil

import pandas as pd
import pytest
from curation_support import save_seeds, sit, typed
from study_support import Visitor, join, make_items, overview

from mapreason import cli, mapqa, params, study, tasks
from mapreason._pipeline.plan import make_plan
from mapreason._pipeline.records import Digests, Record

pytestmark = pytest.mark.slow


@pytest.fixture
def out(tmp_path):
    return tmp_path / "my study"


@pytest.fixture
def data(out):
    return out / "data" / "mapqa-quickstart"


@pytest.fixture
def mapreason(out, monkeypatch, capsys):
    """Runs a command on the profile, with `meanwhile(server)` in place of the wait for Ctrl-C. Returns its output."""

    def run(verb, *options, meanwhile=lambda server: None, status=0):
        monkeypatch.setattr(study.Server, "wait", meanwhile)
        place = ["mapqa-quickstart", "--out", str(out)] if len(words := shlex.split(verb)) == 1 else []
        assert cli.main([*words, *place, *options]) == status
        return "".join(capsys.readouterr())

    return run


def test_a_study_remembers_its_settings_and_prints_commands_that_keep_them(mapreason, out, data):
    save_seeds(data, each=5)
    seen = []

    def look(server):
        seen.append((len(overview(server)["items"]), server.links))

    said = mapreason("annotate", "--set", "study.port=0", "study.items=2", "study.people=1", meanwhile=look)
    assert "Only this computer can open these links" in said
    settings = f"--out {shlex.quote(str(out))} --set study.port=0 study.items=2 study.people=1"
    assert f"mapreason annotate mapqa-quickstart {settings} study.host=0.0.0.0\n" in said
    Record({}, "", "", "", {}, {}, changes=["models=[]"]).write(
        params.load("mapqa-quickstart", out=out), "21_mapqa_eval"
    )
    again, analysis = mapreason("annotate", meanwhile=look), "--set 'models=[]' study.items=2"
    assert f"mapreason run mapqa-quickstart --only 21,22,23 --out {shlex.quote(str(out))} {analysis}\n" in again
    assert "Remembered" in again and "Not applied" not in again
    refused = mapreason("annotate", "--set", "study.items=4", meanwhile=look)
    assert "2 scored items" in refused and "Not applied: study.items. For a new study: mapreason" in refused
    assert "--set study.items=4 --new\n" in refused
    assert "--forget" in mapreason("annotate", "--set", "study.items=-1", status=2)
    assert "Not applied" not in mapreason("annotate", meanwhile=look)
    mapreason("annotate", "--forget", "--set", "study.port=0", meanwhile=look)
    links = seen[0][1]
    assert seen == [(2, links)] * 4 + [(2, {})] and len(links) == 1


def test_a_notebook_opens_the_same_study_and_a_new_one_is_begun_beside_it(mapreason, data):
    task = mapqa.MapTask(save_seeds(data, each=5))

    def answer(server):
        visitor = Visitor(server.links["link-02"])
        while (turn := visitor.deal())["turn"]:
            visitor.answer(turn, typed("None"))

    mapreason("annotate", "--set", "study.port=0", "study.items=2", "study.people=2", meanwhile=answer)
    settings = study.Study(people=1)
    with study.serve(
        study.form_for(task, study.Study(practice=0), data), data / "annotations.sqlite", settings
    ) as page:
        assert len(page.links) == len(overview(page)["items"]) == 2
        assert overview(page)["people"][1]["state"] == "finished"
    run = params.load("mapqa-quickstart", out=data.parents[1])
    before = Digests(run).of_matching("annotations.sqlite")
    assert "annotations.study-2.sqlite" in mapreason("annotate", "--new", "--set", "study.items=3", meanwhile=answer)
    assert Digests(run).of_matching("annotations.sqlite") != before
    people = study.participants(task, data)
    assert people[["person", "study", "answered", "finished"]].to_numpy().tolist() == [
        ["P2", 1, 2, True],
        ["S2-P2", 2, 3, True],
    ]
    assert mapqa.people_answers(data, task.items)["person"].value_counts().to_dict() == {"P2": 2, "S2-P2": 3}

    for path in data.iterdir():
        if path.suffix != ".sqlite":
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    said = mapreason("annotate", "--set", "study.people=1")
    assert "3 scored items" in said and "link-01" in said and "link-02" not in said
    said = mapreason("export")
    assert "annotations.csv: 2 answers" in said and "annotations.study-2.csv: 3 answers" in said
    assert "no questions" in mapreason("annotate", "--new", status=2)


def test_a_crowd_is_listed_for_payment_and_nobodys_own_file_is_overwritten(mapreason, data):
    questions = save_seeds(data, each=5)
    (data / "annotations.csv").write_text("my,notes\n")

    def answer(server):
        for name, text, count in (("5f1a", questions["answer"][0], 3), ("careless", "None", 3), ("gone", "None", 2)):
            visitor = join(server, name)
            for _ in range(count):
                visitor.answer(visitor.deal(), typed(text))

    design = ["study.per_person=2", f"study.attention=[{questions['id'][0]}]"]
    crowd = "study.crowd={id_parameter: PROLIFIC_PID, completion_url: 'https://example.org/done?cc=C0DE'}"
    said = mapreason("annotate", "--set", "study.port=0", *design, crowd, meanwhile=answer)
    assert "/?PROLIFIC_PID={{%PROLIFIC_PID%}}" in said and "30 places" in said and "each person gets 2" in said
    assert "left alone" in said and "left alone" in mapreason("export", status=2)
    assert (data / "annotations.csv").read_text() == "my,notes\n"
    paid = pd.read_csv(data / "annotations.people.csv")
    assert paid[["person", "finished"]].to_numpy().tolist() == [["5f1a", "yes"], ["careless", "yes"], ["gone", "no"]]
    assert mapqa.people_answers(data, questions)[["person", "is_crowd"]].to_numpy().tolist() == [["P1", True]] * 2


def test_rating_offers_as_many_replies_as_study_items_says(mapreason, monkeypatch):
    replies = pd.DataFrame({"id": list("abcde"), "raw": list("vwxyz"), "correct": False})
    replies = replies.assign(question="Which?", answer="Gate", run="model", topic="Urban")
    monkeypatch.setattr(mapqa, "replies_to_rate", lambda data: replies)
    assert "3 scored items" in mapreason("annotate", "--task", "rate", "--set", "study.items=3", "study.port=0")


def test_the_csv_has_the_texts_and_keeps_the_ids_that_were_served(mapreason, data):
    assert "There is no study" in mapreason("export") and not data.exists()
    questions = save_seeds(data)

    def answer(server):
        sit(server, "Ann", lambda text: typed("=Gate", "Too difficult") if text.endswith("1") else typed("None"))
        (flag,) = overview(server)["flags"]
        assert [flag[name] for name in ("id", "person", "note")] == ["Urban1", "Ann", "It is bad."]
        assert Visitor(server.researcher_link).send("/api/researcher/answers.csv").status == 200

    mapreason("annotate", "--set", "study.port=0", meanwhile=answer)
    stored = (data / "annotations.sqlite").read_bytes()
    mapqa.save_questions(questions.assign(id=questions.id + "x"), data)
    assert "annotations.csv: 3 answers from 1 person" in mapreason("export")
    row = pd.read_csv(data / "annotations.csv").set_index("id").loc["Urban1", ["question", "reply", "flags", "note"]]
    assert row.tolist() == ["Which Urban gate is by tower 1", "'=Gate", "Too difficult", "It is bad."]
    assert (data / "annotations.sqlite").read_bytes() == stored


def test_every_database_of_an_earlier_release_is_exported_whatever_another_is_like(mapreason, repository, out, data):
    shutil.copytree(repository / "tests/stored/curation-1", data)
    (m2sv := out / "data" / "quickstart").mkdir()
    for packed in repository.glob("tests/stored/run-1/*.sqlite.gz"):
        (m2sv / packed.stem).write_bytes(gzip.decompress(packed.read_bytes()))
    mapreason("export")
    mapreason("export quickstart", "--out", str(out))
    databases = sorted(out.glob("data/*/*.sqlite"))
    assert len(databases) == 5
    for path in databases:
        assert len(pd.read_csv(path.with_suffix(".csv"))) == len(study.read_answers(path)) > 0
    rating = pd.read_csv(data / "ratings.csv").loc[0, ["question", "reference", "reply", "response"]]
    assert rating.tolist() == ["Which?", "Gate 1", "the first gate", "right"]
    assert set(pd.read_csv(data / "reviews.csv")["decision"]) == {"accept", "revise", "reject"}
    assert pd.read_csv(m2sv / "tags.csv")["reply"].notna().all()

    (data / "annotations.sqlite").write_text("not a database\n" * 20)
    (data / "reviews.csv").unlink()
    assert "annotations.sqlite: cannot be opened" in mapreason("export", status=2) and (data / "reviews.csv").exists()


def test_a_profiles_own_task_is_served_scored_and_exported(mapreason, tmp_path, out):
    items = make_items(tmp_path, range(6))
    items.assign(images=[str(images[0]) for images in items["images"]]).to_json(tmp_path / "a.json", orient="records")
    profile, entry = tmp_path / "mine.yml", f"  - {{name: signs, path: {tmp_path / 'a.json'}}}\n"
    profile.write_text(f"profile: mine\nstudy: {{port: 0, practice: 0}}\ntasks:\n{entry}")
    place = [shlex.quote(str(profile)), "--out", shlex.quote(str(out))]

    def answer(server):
        for name in ("Ann", "Bo"):
            Visitor(server.url, name).finish()

    said = mapreason(" ".join(["annotate", *place]), meanwhile=answer)
    assert "6 scored items" in said and "To analyse them: mapreason run" in said
    run = make_plan(str(profile), out=str(out)).run
    scores = study.scores(tasks.load(run.tasks[0], run.data), run.data)
    assert scores.groupby("run")["correct"].sum().to_dict() == {"Volunteer P1": 2, "Volunteer P2": 2}

    profile.write_text(profile.read_text() + entry.replace("signs", "more"))
    assert "are signs, more; choose one with --task" in mapreason(" ".join(["annotate", *place]), status=2)
    assert "there is no task 'sign'" in mapreason(" ".join(["annotate", *place, "--task sign"]), status=2)
    assert "more.csv" in mapreason(" ".join(["annotate", *place, "--task more"]))
    assert "signs.csv: 12 answers from 2 people" in mapreason(" ".join(["export", *place]))
