"""A function as a model."""

import asyncio
import re
import shutil
import sqlite3
import sys
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from m2sv_items import make_items
from openai import OpenAI

from mapreason import InputError, evaluation, m2sv, mapqa, params
from mapreason._io import journal
from mapreason._pipeline.records import Digests, with_digests
from mapreason.evaluation import PythonModel, Reply

pytestmark = pytest.mark.filterwarnings("ignore:.*it is blank")
MODEL = "from my_letters import LETTER\n\n\ndef answer(request, ending=''):\n    return LETTER + ending\n"


@pytest.fixture
def items(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("my_model.py").write_text(MODEL)
    Path("my_letters.py").write_text("LETTER = 'A'\n")
    return make_items(tmp_path / "images", "ABC")


@pytest.mark.parametrize("function", ["my_model.py:answer", "my_model:answer"])
def test_it_is_resumed_until_it_or_a_file_that_it_imports_is_edited(items, function):
    model, digests = PythonModel(function=function), Digests(params.Run())
    keys = with_digests({"models": [model.model_dump(mode="json")]}, digests)
    first, second = (m2sv.evaluate(model, items, "run") for _ in range(2))
    assert list(first.correct) == [True, False, False] and second.reused.all() and with_digests(keys, digests) == keys
    Path("my_letters.py").write_text("LETTER = 'B'\n")
    edited = m2sv.evaluate(model, items, "run")
    assert set(edited.pred) == {"B"} and not edited.reused.any() and with_digests(keys, digests) != keys
    assert len(list(Path("run/predictions").glob("*/predictions.jsonl"))) == 2


def outcome(model, items, folder="run"):
    scores = m2sv.evaluate(model, items, folder)
    return scores.pred.iloc[-1], scores.reused.all()


READERS = {
    "each call": "def answer(r, **_): return open('store/' + 'letter').read()",
    "at import": "LETTER = (Path(__file__).parent / 'store' / 'letter').read_text()\ndef answer(r, **_): return LETTER",
    "late and once": "@cache\ndef load(): return Path('store', 'letter').read_text()\n"
    "def answer(r, **_): return load() if r.id == 'item2' else 'C'",
    "in a thread": "def answer(r, **_): return ThreadPoolExecutor().submit(Path('store', 'letter').read_text).result()",
    "by pandas": "def answer(r, **_): return pd.read_csv(Path('store', 'letter')).columns[0]",
    "named in code": "def answer(r, **_): return pa.OSFile('store/letter').read().decode()",
    "named in settings": "def answer(r, place): return pa.OSFile(place + '/letter').read().decode()",
}
IMPORTS = (
    "import pandas as pd, pyarrow as pa\nfrom concurrent.futures import ThreadPoolExecutor\n"
    "from functools import cache\nfrom pathlib import Path\n"
)


@pytest.mark.parametrize("way", READERS)
def test_replies_go_with_the_state_of_the_files_that_it_reads(items, way, monkeypatch):
    Path("store").mkdir()
    Path("reader.py").write_text(IMPORTS + READERS[way])
    model = PythonModel(function="reader.py:answer", settings={"place": "store"} if "settings" in way else {})
    seen = []
    for letter in "AABBA":
        Path("store/letter").write_text(letter)
        seen.append(outcome(model, items))
    assert seen == [("A", False), ("A", True), ("B", False), ("B", True), ("A", True)]
    shutil.move("run", "moved")
    monkeypatch.setattr(journal, "_open", notes := journal.Journal())
    assert outcome(model, items[1:], "moved") == ("A", True)
    assert {Path(path).name for path in notes.files} in ({"letter"}, {"store"})
    Path("store/letter").write_text("C")
    assert outcome(model, items[1:], "moved") == ("C", False)


def test_a_copied_model_folder_answers_by_its_own_weights(items):
    for folder, letter in [("one", "A"), ("two", "B")]:
        Path(folder, "store").mkdir(parents=True)
        Path(folder, "store/letter").write_text(letter)
        Path(folder, "reader.py").write_text(IMPORTS + READERS["at import"])
        assert outcome(PythonModel(function=f"{folder}/reader.py:answer"), items) == (letter, False)


@pytest.mark.parametrize("indent", ["", "def answer(r):\n    "])
def test_a_helper_on_a_path_of_its_own_is_watched(items, indent, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    Path("lib").mkdir()
    rest = "\n    return far_helper.LETTER" if indent else "\ndef answer(r): return far_helper.LETTER"
    imports = "sys.path.insert(0, os.path.abspath('lib')); import far_helper"
    Path("far.py").write_text(f"import os, sys\n{indent}{imports}{rest}")
    seen = []
    for letter in "AABB":
        Path("lib/far_helper.py").write_text(f"LETTER = '{letter}'")
        seen.append(outcome(PythonModel(function="far.py:answer"), items))
    assert seen == [("A", False), ("A", True), ("B", False), ("B", True)]


def test_a_module_that_a_notebooks_function_imports_is_watched(items):
    def answer(request):
        import my_letters

        return my_letters.LETTER

    sys.modules.pop("my_letters", None)
    assert answer(None) == "A"
    seen = []
    for letter in "AABB":
        Path("my_letters.py").write_text(f"LETTER = '{letter}'\n")
        seen.append(outcome(answer, items))
    assert seen == [("A", False), ("A", True), ("B", False), ("B", True)]


def test_its_own_log_and_cache_do_not_count_but_a_database_that_it_only_reads_does(items):
    def execute(name, statement):
        database = sqlite3.connect(name, isolation_level=None)
        rows = database.execute(statement).fetchall()
        database.close()
        return rows

    def answer(request):
        Path("cache.txt").write_text(Path("cache.txt").read_text() + request.id)
        execute("calls", "insert into calls values (1)")
        return execute("letters", "select * from letters")[0][0]

    Path("cache.txt").touch()
    execute("calls", "create table calls (n)")
    execute("letters", "create table letters as select 'A' as letter")
    assert [outcome(answer, items) for _ in range(2)] == [("A", False), ("A", True)]
    execute("letters", "update letters set letter = 'B'")
    assert [outcome(answer, items) for _ in range(2)] == [("B", False), ("B", True)]


def test_a_log_with_no_list_of_files_is_reused_until_they_next_change(items):
    Path("reader.py").write_text("def answer(r): return open('weights.txt').read()")
    Path("weights.txt").write_text("A")
    outcome(model := PythonModel(function="reader.py:answer"), items)
    next(Path("run").rglob("files.jsonl")).unlink()
    with pytest.warns(UserWarning, match="does not say which weights.txt"):
        assert outcome(model, items) == ("A", True)
    Path("weights.txt").write_text("B")
    assert outcome(model, items) == ("B", False)


def test_a_function_that_cannot_be_hashed_is_asked_afresh(items):
    letters = (letter for letter in "AAABBB")
    with pytest.warns(UserWarning, match="cannot be compared"):
        assert [outcome(lambda request: next(letters), items) for _ in range(2)] == [("A", False), ("B", False)]


def test_a_model_and_a_solver_may_use_asyncio_run_in_a_notebook_and_the_solvers_files_count(items):
    Path("waits.py").write_text(
        "import asyncio, functools\nasyncio.run(asyncio.sleep(0))\nload = functools.cache(lambda: open('end').read())\n"
        "def answer(r): return asyncio.run(asyncio.sleep(0, 'Answer: '))\n"
        "def solver(r, task): return (yield r).raw + asyncio.run(asyncio.sleep(0, load()))"
    )

    async def cell():
        return outcome(PythonModel(function="waits.py:answer", solver="waits.py:solver"), items)[0]

    for letter in "AB":
        Path("end").write_text(letter)
        assert asyncio.run(cell()) == letter


def test_two_folders_may_have_files_of_the_same_names(items):
    Path("other").mkdir()
    Path("other/my_model.py").write_text(MODEL)
    Path("other/my_letters.py").write_text("LETTER = 'C'\n")
    models = [PythonModel(function=f"{folder}/my_model.py:answer") for folder in (".", "other", ".")]
    assert [m2sv.evaluate(model, items, f"run{number}").pred[0] for number, model in enumerate(models)] == list("ACA")


def test_a_function_of_a_notebook_is_told_from_its_earlier_self(items):
    def says(letter):
        return lambda request: Reply(letter, input_tokens=7)

    runs = [m2sv.evaluate(says(letter), items, "run") for letter in "AAB"]
    assert [(run.pred[0], run.reused.all(), run.input_tokens[0]) for run in runs] == [
        *[("A", False, 7), ("A", True, 7), ("B", False, 7)]
    ]


def test_its_own_calls_may_change_its_values_but_the_users_changes_start_a_new_run(items):
    settings, calls = {"letter": "A"}, []

    def answer(request):
        calls.append(request.id)
        return settings["letter"]

    runs = [m2sv.evaluate(answer, items, "run") for _ in range(2)]
    assert [run.reused.all() for run in runs] == [False, True] and len(calls) == 3
    settings["letter"] = "B"
    first, second = (m2sv.evaluate(answer, items, "run") for _ in range(2))
    assert set(first.pred) == {"B"} and second.reused.all() and len(calls) == 6
    with pytest.raises(InputError, match="two runs are called 'answer'"):
        evaluation.leaderboard(pd.concat([runs[0], first]))


@pytest.mark.parametrize("change", [{"weights": Path("B")}, {"answer_key": "B"}, {"client": "http://127.0.0.1:2/v1"}])
def test_a_path_a_setting_or_a_clients_server_is_watched_too(change):
    given = {"weights": Path("A"), "answer_key": "A", "client": "http://127.0.0.1:1/v1"}

    def model(weights, answer_key, client, api_key="first"):
        held = SimpleNamespace(weights=weights, answer_key=answer_key), OpenAI(base_url=client, api_key=api_key)
        return PythonModel(function=lambda request: held and "A").identity()

    assert model(**given) == model(**given, api_key="second") != model(**given | change)


@pytest.mark.filterwarnings("ignore:.*cannot be compared")
def test_async_calls_share_one_loop_which_outlives_an_exit(items):
    loops = []

    async def answer(request):
        loops.append(asyncio.get_running_loop())
        await asyncio.sleep(0)
        return sys.exit("no") if request.id == "item1" else "A"

    runs = [m2sv.evaluate(PythonModel(function=answer, concurrency=2), items, folder) for folder in ("one", "two")]
    assert [list(run.status) for run in runs] == [["complete", "error", "complete"]] * 2
    assert len(loops) == 6 and len(set(loops)) == 1


def test_a_function_may_be_probed_and_may_judge_or_read_letters(items):
    probes = m2sv.Probes(items, "run", params.Run(probes={"only": ["map_only"]}).probes)
    assert list(evaluation.evaluate_task(lambda request: "B", probes.task(), "run").correct) == [False, True, False]
    unparsed = m2sv.evaluate(lambda request: "The third one.", items, "run")
    assert list(m2sv.extract_letters(unparsed, lambda request: "Choice: C", "run").correct) == [False, False, True]
    replies = pd.DataFrame({"question": "Where?", "answer": "York", "raw": ["Final answer: Eboracum"]})
    assert mapqa.judge(replies, lambda request: "Verdict: correct", "run").correct.all()


def test_mapqa_goes_from_a_file_of_questions_to_a_leaderboard(items):
    Path("questions.csv").write_text(
        "question,answer,image\n" + "".join(f"Q{n}?,{x},{items.image_map[0]}\n" for n, x in enumerate("112"))
    )
    replies = mapqa.ask(lambda request: "Final answer: 1", mapqa.read_questions("questions.csv"), "run")
    board = evaluation.leaderboard(mapqa.judge(replies, None, "run"))
    assert board[["n", "accuracy", "chance"]].iloc[0].tolist() == pytest.approx([3, 2 / 3, 1 / 3])


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda: {}["sk-secret-key"], r"raised KeyError: '\[key\]' \(test_own_model.py, line"),
        (lambda: 3, "must return text or a Reply, not int"),
        (lambda: Reply("A", confidence=7), "bad confidence"),
        (lambda: Reply("A", status="done"), "bad status"),
    ],
)
def test_a_fault_is_that_items_error_and_shows_no_key(items, monkeypatch, fault, cause):
    monkeypatch.setenv("MY_KEY", "sk-secret-key")
    scores = m2sv.evaluate(lambda request: fault() if request.id == "item1" else "A", items, "run")
    assert re.search(cause, scores.error[1]) and evaluation.leaderboard(scores)[["n", "errors"]].iloc[0].tolist() == [
        2,
        1,
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"function": "my_model.py"}, "give a file or a module and then a name"),
        ({"function": "other.py:answer"}, "there is no file other.py"),
        ({"function": "no.such.module:answer"}, "there is no module no.such.module"),
        ({"function": "my_model.py:reply"}, "my_model.py has no function 'reply'"),
        ({"function": "broken.py:answer"}, "cannot be loaded: SyntaxError"),
        ({"function": "my_model.py:answer", "settings": {"end": 1}}, r"cannot be called with \(request, end=...\)"),
    ],
)
def test_one_that_cannot_be_called_is_refused_first(items, settings, message):
    Path("broken.py").write_text("def answer(:\n")
    with pytest.raises(InputError, match=message):
        params.load("quickstart", models=[{"backend": "python", **settings}]).models[0].check()


def test_items_with_no_answer_are_refused_before_the_model_is_asked(items, tmp_path):
    with pytest.raises(InputError, match=r"lack the column.s. answer"):
        m2sv.evaluate(lambda request: 1 / 0, items.drop(columns="answer"), tmp_path)
