"""Profiles, as the runner and as a notebook read them."""

import re
import symtable

import nbformat
import pytest

from mapreason import InputError, params
from mapreason._pipeline import benchmarks
from mapreason._pipeline.plan import make_plan
from mapreason.runner import check_inputs


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def plan(tmp_path, text, *changes):
    (tmp_path / "mine.yml").write_text(text)
    return make_plan("mine.yml", changes=changes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("modles: []", "unknown key 'modles'; did you mean 'models'"),
        ("Seed: 1", "did you mean 'seed'"),
        ("sampling: {max_per_plaec: 5}", "sampling: unknown key 'max_per_plaec'; did you mean 'max_per_place'"),
        ("models: [{backend: transformers, limt: 5}]", "models.0: unknown key 'limt'; did you mean 'limit'"),
        ("models: [{backend: transformers, limit: 0}]", "models.0.limit: .*greater than 0"),
        ("models: [{model: gpt-5}]", "models.0: each model needs a `backend`"),
        ("models: [gpt-5]", "models.0: each model needs a `backend`"),
        ("models: [{backend: random}, {backend: random, seed: 1}]", "two runs are called 'Random'"),
        ("models: [{backend: openai, model: m, max_dollars: 5}]", "give both input_price and output_price"),
        ("extracts: [nowhere.pbf]", "extracts.0: there is no file nowhere.pbf"),
        ("release: nowhere", "neither a folder nor an http"),
        ("release: .\nextracts: data/test.osm.pbf", "not both"),
        ("profile: ../up", "becomes a folder"),
        ("seed: 1\nseed: 2", "line 2: .*'seed' is given twice"),
        ("seed: 1\n\tout: x", "line 2: not valid YAML"),
        ("- seed", "key: value"),
    ],
)
def test_a_bad_profile_is_refused_by_file_and_key(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"mine\.yml.*{message}"):
        plan(tmp_path, text)


@pytest.mark.parametrize(
    "setting",
    [
        "api_key: sk-SECRET",
        "api_key_env: sk-SECRET",
        "base_url: 'https://u:SECRET@h/v1'",
        "base_url: 'https://h/?key=SECRET'",
        "x: 'SECRET",
    ],
)
def test_a_key_pasted_into_a_profile_is_refused_and_not_echoed(tmp_path, setting):
    with pytest.raises(InputError) as raised:
        plan(tmp_path, f"models:\n  - backend: openai\n    model: m\n    {setting}\n")
    assert "SECRET" not in str(raised.value)


def test_a_missing_key_is_refused_before_any_notebook_but_only_if_it_is_needed(tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    whole = plan(tmp_path, "models: [{backend: openai, model: gpt-5}]")
    check_inputs(make_plan("mine.yml", only="01"))
    with pytest.raises(InputError, match="set the environment variable OPENAI_API_KEY"):
        check_inputs(whole)


def test_a_model_that_is_nowhere_is_refused_before_any_notebook(tmp_path):
    with pytest.raises(InputError, match="not a folder and could not be downloaded"):
        check_inputs(plan(tmp_path, "models: [{backend: transformers, model: ./no/such/folder}]"))


def test_set_reaches_blocks_and_lists_and_adds_to_them(tmp_path):
    changes = [
        "sampling.min_spacing_m=2e1",
        "models.0.seed=7",
        "models.1={backend: constant, letter: B}",
        "extracts=data/test.osm.pbf",
    ]
    run = plan(tmp_path, "models: [{backend: random}]", *changes).run
    assert (run.profile, run.sampling.min_spacing_m, run.models[0].seed, run.models[1].letter) == ("mine", 20, 7, "B")
    assert [path.name for path in run.extracts if path.is_file()] == ["test.osm.pbf"]
    for change in ("seed", "seed.deep=1", "models.5.seed=1"):
        with pytest.raises(InputError, match="--set"):
            plan(tmp_path, "seed: 1\nmodels: []", change)


def test_notebooks_are_chosen_by_number_however_yaml_reads_it(tmp_path):
    assert [path.name[:2] for path in plan(tmp_path, "notebooks: [09, 01, 4]").steps] == ["01", "04", "09"]
    with pytest.raises(InputError, match="no notebook 77"):
        make_plan("quickstart", only="01,77")
    with pytest.raises(InputError, match="did you mean 'released'"):
        make_plan("relased")


def test_a_city_list_can_stand_for_places(tmp_path):
    (tmp_path / "cities.txt").write_text("Lyon, France\n\nSa\u0303o Paulo\nS\u00e3o Paulo\n", "utf-8")
    assert plan(tmp_path, "places: cities.txt").run.places == ["Lyon, France", "São Paulo"]


def test_the_run_folder_is_the_same_from_the_root_and_from_notebooks(tmp_path, monkeypatch):
    from_root = params.load(profile="quickstart", out=".", extracts=None)
    (tmp_path / "notebooks").mkdir()
    monkeypatch.chdir(tmp_path / "notebooks")
    assert params.load(profile="quickstart", out=".", extracts=None) == from_root
    assert (from_root.data, len(from_root.extracts)) == (tmp_path / "data" / "quickstart", 2)


def test_what_the_runner_leaves_empty_is_not_filled_from_the_shipped_profile():
    for parameters in make_plan("released", changes=["release=null"]).steps.values():
        known = {key: value for key, value in parameters.items() if key in params.Run.model_fields}
        assert params.load(**known).release == ""


def test_each_notebook_is_given_every_key_that_it_reads_and_reuses_none_as_a_variable(repository):
    """A second Run All in JupyterLab would take such a variable for the setting."""
    paths = sorted(repository.glob("notebooks/*.ipynb"))
    assert paths
    for path in paths:
        keys = set(benchmarks.named(benchmarks.of_notebook(path.stem)).stages[path.stem].keys.split())
        code = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
        source = "\n".join(cell.source for cell in code if "parameters" not in cell.metadata.get("tags", []))
        read = set(re.findall(r"\brun\.(\w+)", source))
        read |= {"extracts", "places"} if "builds_benchmark" in read else set()
        assert read & set(params.Run.model_fields) <= {"profile", "out", *keys}, path.name
        variables = symtable.symtable(source, path.name, "exec").get_symbols()
        assert not {each.get_name() for each in variables if each.is_assigned()} & {"profile", "out", *keys}, path.name
        assert f'begin("{path.stem}", globals())' in source and code[-1].source == "finish()", path.name


def test_no_shipped_profile_asks_a_model_that_the_manual_lists_as_retired(repository):
    table = (
        (repository / "docs" / "models.md").read_text("utf-8").partition("### Retired models")[2].partition("\n## ")[0]
    )
    rows = [line.split("|") for line in table.splitlines() if line.startswith("| `") and "due on" not in line]
    retired = {name for row in rows for name in re.findall("`(.+?)`", row[1])}
    assert "gpt-5" in retired
    for path in repository.glob("params/*.yml"):
        assert not retired & set(re.findall(r"'model': '(.+?)'", str(make_plan(str(path)).values))), path.name
