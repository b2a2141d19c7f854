"""A program that follows the README and the manual keeps working: their examples run, and their names exist."""

import json
import re
import runpy
import shutil
from importlib import import_module
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pytest
import small_project

import mapreason
from mapreason import cli, evaluation, m2sv, mapqa, params, study

ROOT = Path(__file__).parents[1]
PAGES = {path.stem: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
# tests/tasks runs the first, and the second needs a real model.
RUN_ELSEWHERE = {"tasks", "training"}
# An example with one of these needs an imagery service, or people's answers.
NEEDS_MORE = re.compile(r"m2sv\.Photographs|mapqa\.Curation")
EXAMPLES = {
    name: [code for code in re.findall(r"(?s)```python\n(.*?)```", page) if not NEEDS_MORE.search(code)]
    for name, page in PAGES.items()
}
WITH_LINKS = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md"), *ROOT.glob("notebooks/*.ipynb")]
# What the manual of 0.1.0 showed. It stays, whether or not today's shows it.
RELEASED_NAMES = {
    "": "read_predictions",
    ".cli": "main",
    ".evaluation": "Backend Model PythonModel Reply TransformersModel Turn evaluate leaderboard on_shared_items solve",
    ".m2sv": """Ladder Locate Locating Photographs Probes RenderedImagery Rendering Sampling Sources StreetSource audit
        augment build_dataset built_items estimate evaluate export_dataset junctions parse_answer parse_pose
        read_blueprint read_dataset read_scores record_sights redraw reward sample shortcut_baselines study_progress
        with_difficulty write_blueprint""",
    ".mapqa": """Curation ask draw_sheets judge load_questions people_answers read_questions read_ratings read_scores
        write_questions""",
    ".notebook": "begin command finish viewer",
    ".params": "Run",
    ".plots": "legend",
    ".stats": "accuracy accuracy_table caveat coefficients compare_runs comparison paired_difference paired_test",
    ".study": "ChoiceTask Study export read_answers serve",
    ".training": "Rl Sft grpo merge sft",
    ".transfer": "read_lmms_results",
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    small_project.build_project(root := tmp_path_factory.mktemp("project"))
    folder = root / "data/quickstart"
    m2sv.save_scores(m2sv.evaluate(evaluation.RandomModel(), m2sv.built_items(folder, 0), folder), folder, "zero_shot")
    shutil.copytree(next(folder.glob("predictions/random-*")), folder / "predictions/RUN")
    return root


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted(name for name in EXAMPLES.keys() - RUN_ELSEWHERE if EXAMPLES[name]))
def test_the_examples_run(page, project, monkeypatch):
    monkeypatch.chdir(project)
    choices = pd.DataFrame({"id": list("abc"), "images": [[project / "map0.png"]] * 3, "question": "Which?"})
    choices = choices.assign(options=[["A", "B"]] * 3, answer="A")
    given = {"__name__": "__main__", "mapreason": mapreason, "mapqa": mapqa, "model": lambda request: "a mill"}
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


@pytest.mark.parametrize("package", RELEASED_NAMES)
def test_the_names_that_were_released_still_exist(package):
    module = import_module(f"mapreason{package}")
    assert [name for name in RELEASED_NAMES[package].split() if not hasattr(module, name)] == []


def test_the_reference_of_keys_is_up_to_date():
    assert PAGES["keys"] == runpy.run_path(ROOT / "tools/keys.py")["page"](), "run: python tools/keys.py"


def test_every_key_has_a_meaning():
    without = re.findall(r"(?m)^\| `(.+?)` .*\|  \|$", PAGES["keys"])
    assert without == [], "put a docstring under each of these fields, and run: python tools/keys.py"


def prose(path):
    """The Markdown of a page or a notebook, without its blocks of code."""
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".ipynb":
        cells = json.loads(text)["cells"]
        text = "\n\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")
    return re.sub(r"(?s)```.*?```", "", text)


def anchors(path):
    """Jupyter only joins a heading's words. GitHub also lowers them, and drops their punctuation."""
    headings = re.findall(r"(?m)^#+ +(.+?) *$", prose(path))
    if path.suffix == ".md":
        headings = [re.sub(r"[^\w -]", "", heading.lower()) for heading in headings]
    return {heading.replace("`", "").replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("path", sorted(WITH_LINKS), ids=lambda path: path.name)
def test_every_relative_link_resolves(path):
    broken = []
    for link in re.findall(r"\]\((?!https?:|mailto:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(path))):
        file, _, anchor = unquote(link).partition("#")
        target = path.parent / file if file else path
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_every_page_that_the_code_names_exists():
    files = [*ROOT.glob("src/**/*.py"), *ROOT.glob("params/*.yml"), *ROOT.glob("notebooks/*.ipynb")]
    named = {(path.name, page) for path in files for page in re.findall(r"docs/[\w-]+\.md", path.read_text("utf-8"))}
    assert named
    assert [(name, page) for name, page in sorted(named) if not (ROOT / page).is_file()] == []
