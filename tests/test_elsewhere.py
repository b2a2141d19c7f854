"""inspect_ai and lmms-eval put our requests to a model, and give our score to the same replies."""

import json
import os
import subprocess
import sys
from contextlib import chdir
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import toy_town
from fake_servers import completion, serving
from PIL import Image

import mapreason
from mapreason import evaluation, m2sv, mapqa, params, tasks
from mapreason.cli import main

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*it is blank")]
REPLIES = {"A or B?": r"Not A. \boxed{B}", "or C?": "The answer is A.", "or D?": "A or B.", "mill 1": "1.3 miles"}
PROFILES = {"m2sv": "quickstart", "mapqa": "mapqa-quickstart", "task_units": "own.yml"}
OWN_TASK = """
import pandas as pd
import mapreason

def task():
    items = pd.DataFrame({"question": [f"Is mill {n} near?" for n in range(4)], "images": "map.png", "answer": "km"})
    unit = lambda item, text: print("reading") or text.strip(".").split()[-1]
    return mapreason.Task("own", items, system="Be terse.", read=unit, score=lambda item, unit: unit != item["answer"])
"""


def texts(request):
    contents = (message["content"] for message in request.body["messages"])
    return [content if isinstance(content, str) else content[-1]["text"] for content in contents]


def by_text(request):
    """lmms-eval encodes images anew, so only the words can choose a reply."""
    if request.body["model"] == "judge":  # It disagrees with the rules.
        return completion(f"Verdict: {'in' * ('miles' in request.prompt)}correct") | {"model": "judge"}
    reply = next((reply for words, reply in REPLIES.items() if words in request.prompt), "It is 3 km.")
    return completion(reply) | {"model": "m"}


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    """Both benchmarks and a user's task, with our own score and requests."""
    out = tmp_path_factory.mktemp("my runs")
    folders = {name: out / "data" / Path(profile).stem for name, profile in PROFILES.items()}
    toy_town.build_town(folders["m2sv"], test=8, train=5)
    Image.new("RGB", (500, 300), "green").save(out / "map.png")
    asked = pd.DataFrame(
        {"question": [f"How far is mill {x}?" for x in range(12)], "answer": "2 km", "images": "map.png"}
    )
    asked.to_csv(out / "questions.csv", index=False)
    questions = mapqa.save_questions(mapqa.read_questions(out / "questions.csv"), folders["mapqa"], out)
    (out / "own.py").write_text(OWN_TASK)
    (out / "own.yml").write_text("tasks: [{name: units, function: 'own.py:task'}]")
    with serving(by_text) as server, chdir(out):
        model = evaluation.OpenAIModel(model="m", base_url=server.url, tile_size=256, max_images=5)
        arrows = m2sv.evaluate(model, m2sv.built_items(folders["m2sv"], 0), folders["m2sv"])
        maps = mapqa.judge(mapqa.ask(model, questions, folders["mapqa"]), None, folders["mapqa"])
        own = tasks.load(params.Run(tasks=[{"name": "units", "function": "own.py:task"}]).tasks[0], out)
        units = mapreason.evaluate(model, own, folders["task_units"])
        scores = dict(zip(PROFILES, (arrows, maps, units), strict=True))
        right = {name: each.set_index("id").correct for name, each in scores.items()}
        assert all(0 < each.mean() < 1 for each in right.values())
        seen = iter(server.seen)
        requests = {name: list(islice(seen, len(each))) for name, each in scores.items()}
        yield SimpleNamespace(out=out, folders=folders, server=server, right=right, requests=requests, own=own)


@pytest.fixture
def inspect_ai(ours, tmp_path, monkeypatch):
    for name, value in {
        "LOCAL_API_KEY": "unused",
        "LOCAL_BASE_URL": ours.server.url,
        "XDG_DATA_HOME": tmp_path,
    }.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("INSPECT_LOG_DIR", str(tmp_path))
    monkeypatch.chdir(ours.out)
    ours.server.seen.clear()
    return pytest.importorskip("inspect_ai")


def assert_as_ours(log, ours, name):
    def seen(requests):
        parts = (request.body["messages"][-1]["content"][:-1] for request in requests)
        return sorted(zip(map(texts, requests), ([x["image_url"]["url"] for x in each] for each in parts), strict=True))

    assert {each.id: [x.value for x in each.scores.values()] == ["C"] for each in log.samples} == dict(ours.right[name])
    assert log.results.scores[0].metrics["accuracy"].value == pytest.approx(ours.right[name].mean())
    assert seen(ours.server.seen) == seen(ours.requests[name])


def test_inspects_command_sends_the_same_words_and_images_and_gives_the_same_score(ours, inspect_ai, tmp_path):
    command = ["eval", "mapreason/m2sv", "-T", "folder=data/quickstart", "--model", "openai-api/local/m"]
    subprocess.run([Path(sys.executable).with_name("inspect"), *command, "--display", "none"], check=True)
    assert_as_ours(inspect_ai.log.read_eval_log(next(tmp_path.glob("*.eval"))), ours, "m2sv")


def test_inspect_marks_mapqa_by_our_rules_or_with_our_judges_prompt(ours, inspect_ai):
    def run(**more):
        given = {"folder": "data/mapqa-quickstart", "tile_size": 256, "max_images": 5, **more}
        return inspect_ai.eval("mapreason/mapqa", "openai-api/local/m", task_args=given, display="none")[0]

    assert_as_ours(run(), ours, "mapqa")
    accuracy = run(judge="openai-api/local/judge").results.scores[0].metrics["accuracy"].value
    assert accuracy == pytest.approx(1 - ours.right["mapqa"].mean())


def test_inspect_scores_a_users_task_by_its_own_functions_from_a_profile_and_from_python(ours, inspect_ai):
    for task, given in [("mapreason/task", {"profile": "own.yml"}), (mapreason.inspect_task(ours.own), {})]:
        ours.server.seen.clear()
        (log,) = inspect_ai.eval(task, "openai-api/local/m", task_args=given, display="none")
        assert_as_ours(log, ours, "task_units")


def exported(ours, name):
    with chdir(ours.out):
        assert main(["lmms-task", PROFILES[name], "--set", "models.0.prompt=" if name == "mapqa" else "seed=0"]) == 0
    return ours.folders[name] / "lmms-eval"


@pytest.mark.parametrize("name", PROFILES)
def test_the_exported_task_marks_as_we_do_without_our_package(ours, name):
    script = (
        "import json, sys; sys.modules['mapreason'] = None; import utils\n"
        "for doc, reply in json.load(sys.stdin):\n"
        "    (turn,) = utils.messages(doc)\n"
        "    assert turn['content'][-1]['text'].startswith(doc['system'])\n"
        "    print(len(utils.messages(doc)[-1]['content']), utils.results(doc, [reply])['accuracy'])"
    )
    folder = exported(ours, name)
    docs = [json.loads(line) for line in (folder / f"mapreason_{name}.jsonl").read_text().splitlines()]
    replies = [
        by_text(SimpleNamespace(prompt=doc["prompt"], body={"model": "m"}))["choices"][0]["message"]["content"]
        for doc in docs
    ]
    given = json.dumps(list(zip(docs, replies, strict=True)))
    said = subprocess.check_output([sys.executable, "-c", script], cwd=folder, input=given, text=True).splitlines()
    parts = len(ours.requests[name][0].body["messages"][-1]["content"])
    assert said == [f"{parts} {float(ours.right[name][doc['id']])}" for doc in docs] and len(docs) == len(
        ours.right[name]
    )


@pytest.mark.parametrize("name", PROFILES)
def test_lmms_eval_itself_gives_the_same_score(ours, tmp_path, name):
    if not (python := os.environ.get("MAPREASON_LMMS_PYTHON")):
        pytest.skip("set MAPREASON_LMMS_PYTHON to the Python of an environment with lmms-eval")
    ours.server.seen.clear()
    command = ["--model", "openai", "--model_args", f"model=m,base_url={ours.server.url},api_key=unused"]
    command += ["--include_path", exported(ours, name), "--tasks", f"mapreason_{name}", "--output_path", tmp_path]
    subprocess.run([python, "-m", "lmms_eval", *command], env=os.environ | {"HF_HOME": str(tmp_path)}, check=True)
    results = json.loads(next(tmp_path.rglob("*_results.json")).read_text())["results"][f"mapreason_{name}"]
    assert results["accuracy,none"] == pytest.approx(ours.right[name].mean())
    assert sorted(map(texts, ours.server.seen)) == sorted(["\n\n".join(texts(x))] for x in ours.requests[name])
