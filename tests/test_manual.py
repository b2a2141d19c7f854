"""A program that follows the README and the manual keeps working: their examples run, and their names exist."""

import re
import runpy
import shutil
from pathlib import Path

import pandas as pd
import pytest
import small_project

import mapreason
from mapreason import cli, evaluation, m2sv, mapqa, params, study

ROOT = Path(__file__).parents[1]
PAGES = {path.stem: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
# These have tests of their own, or need a real model, an imagery service or people's answers.
RUN_ELSEWHERE = {"tasks", "extending", "training", "photographs", "specialist", "curation"}
EXAMPLES = {name: re.findall(r"(?s)```python\n(.*?)```", page) for name, page in PAGES.items()}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    small_project.build_project(root := tmp_path_factory.mktemp("project"))
    folder = root / "data/quickstart"
    m2sv.save_scores(m2sv.evaluate(evaluation.RandomModel(), m2sv.built_items(folder, 0), folder), folder, "zero_shot")
    shutil.copytree(next(folder.glob("predictions/random-*")), folder / "predictions/RUN")
    rows = m2sv.read_blueprint(folder / "blueprint.jsonl")
    m2sv.write_blueprint(rows.head(2).assign(place="Helsinki"), root / "blueprint.jsonl")
    return root


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted(name for name in EXAMPLES.keys() - RUN_ELSEWHERE if EXAMPLES[name]))
def test_the_examples_run(page, project, monkeypatch):
    monkeypatch.chdir(project)
    choices = pd.DataFrame({"id": list("abc"), "images": [[project / "map0.png"]] * 3, "question": "Which?"})
    choices = choices.assign(options=[["A", "B"]] * 3, answer="A")
    given = {"mapreason": mapreason, "mapqa": mapqa, "model": lambda request: "a mill"}
    given |= {"items": choices[:2], "practice": choices[2:]}
    given["task"] = mapreason.Task("rivers", mapqa.read_questions("mine.csv")[["question", "images", "answer"]])
    given["folder"] = project / "data/rivers"
    for example in EXAMPLES[page]:
        exec(example.replace("port=8765", "port=0"), given)


@pytest.mark.parametrize("page", sorted(PAGES))
def test_every_name_that_it_shows_exists(page, capsys):
    for command in set(re.findall(r"(?m)(?:^|`)mapreason ([a-z][\w-]+)", PAGES[page])):
        with pytest.raises(SystemExit) as ended:
            cli.main([command, "--help"])
        assert ended.value.code == 0, command
    code = " ".join(re.findall(r"(?s)```python.*?```|`[^`\n]+`", PAGES[page]))
    packages = "|".join(name for name in mapreason.__all__ if name.islower() and name != "evaluate")
    keys = {"study": study.Study, "transfer": params.Run.model_fields["transfer"].annotation}
    for package, name in re.findall(rf"(?<![\w./-])(?:mapreason\.)?({packages})\.(?!py\b|md\b|yml\b|pbf\b)(\w+)", code):
        is_key = package in keys and name in keys[package].model_fields
        assert is_key or hasattr(getattr(mapreason, package), name), f"{package}.{name}"


def test_the_reference_of_keys_is_up_to_date():
    assert PAGES["keys"] == runpy.run_path(ROOT / "tools/keys.py")["page"](), "run: python tools/keys.py"
