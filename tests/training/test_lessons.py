"""What notebooks 05, 06, 07 and 12 make of a scripted student. Their cells run here, with no kernel and no training."""

import shutil

import nbformat
import pandas as pd
import pytest
import yaml
from PIL import Image
from small_project import EXTRACT, RENDERING

from mapreason import evaluation, lessons, m2sv, params, training
from mapreason.evaluation import Backend, Reply


class Scripted(Backend):
    """It always says A until it has an adapter. Then it says B of a picture whose corner is pure blue."""

    def __init__(self, model):
        self.is_trained = bool(model.adapter)

    def answer(self, requests):
        corners = [Image.open(request.images[0]).getpixel((0, 0)) for request in requests]
        return [Reply("B" if self.is_trained and corner == (0, 0, 255) else "A") for corner in corners]


@pytest.fixture
def study(tmp_path, repository, monkeypatch):
    """A function that runs notebooks under a profile, and returns the examples that each stage was given."""
    examples = []

    def train(start, rows, *_):
        examples.append(rows)
        adapter = tmp_path / f"data/mine/training/stage-{len(examples)}/checkpoint-1"
        adapter.mkdir(parents=True)
        (adapter / "adapter_config.json").write_text(str(len(examples)))
        history = pd.DataFrame({"step": [1], "loss": 1.0, "reward": 0.5, "frac_reward_zero_std": 0.5})
        checkpoints = {1: start.model_copy(update={"adapter": adapter})}
        return training.Trained(adapter.parent, checkpoints, history, 1, 1, 1, [], 1, 0, reused=False)

    def run(numbers, **settings):
        (tmp_path / "weights").mkdir()
        settings |= {"student": {"model": str(tmp_path / "weights"), "image_size": 32}, "rl": {"export": False}}
        (tmp_path / "data/mine").mkdir(parents=True, exist_ok=True)
        (tmp_path / "data/mine/profile.yml").write_text(yaml.safe_dump({"profile": "mine", **settings}))
        for number in numbers:
            (path,) = repository.glob(f"notebooks/{number}_*.ipynb")
            variables = {"display": print}
            for cell in nbformat.read(path, 4).cells:
                if cell.cell_type == "code":
                    exec(cell.source, variables)
                    variables |= {"profile": "mine", "out": str(tmp_path)}
        return examples

    monkeypatch.setattr(training, "sft", train)
    monkeypatch.setattr(training, "grpo", train)
    monkeypatch.setattr(evaluation.TransformersModel, "open", lambda model: Scripted(model))
    return run


def table(folder, name):
    return pd.read_csv(folder / f"figures/mine/{name}.csv")


@pytest.mark.slow
def test_a_users_task_is_taught_and_its_gain_is_credited_to_the_right_stage(study, tmp_path):
    rows = []
    for number in range(32):
        colour = ["red", "blue"][number % 2]
        Image.new("RGB", (20 + number, 20), colour).save(tmp_path / f"{number}.png")
        rows.append({"image": f"{number}.png", "answer": colour, "split": "test" if number < 12 else "train"})
    pd.DataFrame(rows).assign(question="Which colour?", options="red|blue").to_csv(tmp_path / "c.csv", index=False)
    entry = {"name": "colours", "path": str(tmp_path / "c.csv"), "options": "options"}
    examples = study(["06", "07"], tasks=[entry], lessons={"task": "colours"})

    assert [len(rows) for rows in examples] == [18, 18]
    assert list(table(tmp_path, "07_table2").accuracy) == [0.5, 1, 1]
    assert list(table(tmp_path, "07_paired_tests").lead) == [0.5, 0.5, 0]
    assert not list(tmp_path.glob("figures/mine/*_gains.csv"))


@pytest.mark.slow
def test_traces_go_to_sft_and_copies_to_grpo_and_swapped_options_swap_the_answer(study, tmp_path):
    folder, extracts = tmp_path / "data/mine", {EXTRACT.name: EXTRACT}
    m2sv.write_blueprint(m2sv.sample(extracts, m2sv.Sampling(total=12), seed=0)[0], folder / "blueprint.jsonl")
    m2sv.build_dataset(folder / "blueprint.jsonl", m2sv.RenderedImagery(extracts, RENDERING), folder / "dataset")
    settings = {"extracts": [str(EXTRACT)], "rendering": {"size": RENDERING.size}}
    settings |= {"lessons": {"augment": ["mirror"]}, "transfer": {"swapped_sides": 4, "arrow_counts": 3}}
    traces, prompts = study(["05", "06", "07", "12"], **settings)

    items = m2sv.training_items(folder, 0)[0].query("split == 'train'")
    assert list(traces.completion) == list(items.completion.dropna()) and len(prompts) == 2 * len(items)
    assert set(table(tmp_path, "07_table2").n) == {len(m2sv.built_items(folder, 0))}
    sets = {each.task.name: each.task.items for each in evaluation.read_results(folder)}
    usual, swapped = sets["Left, then right"], sets["Right, then left"]
    assert list(usual.images) == list(swapped.images) and (usual.answer != swapped.answer).all()
    assert swapped.prompt.str.contains("(A) right (B) left", regex=False).all()
    assert list(table(tmp_path, "12_changes").n) == [4, 4, 4, 4, 3, 3]


def test_each_later_stage_is_set_against_each_earlier_one_within_a_group():
    rights = {("own", "Base"): 20, ("own", "SFT"): 38, ("own", "SFT+RL"): 30}
    rights |= {("shuffled", "Base"): 20, ("shuffled", "SFT"): 21}
    scores = pd.DataFrame(
        {"training": name, "images": images, "id": str(x), "cluster": str(x), "correct": x < right, "chance": 0.5}
        for (images, name), right in rights.items()
        for x in range(40)
    )
    gains = lessons.gains(scores, ["images"])
    assert list(gains["second"] + " to " + gains["first"])[:3] == ["Base to SFT", "Base to SFT+RL", "SFT to SFT+RL"]
    assert list(gains.lead) == pytest.approx([0.45, 0.25, -0.2, 0.025])
    assert list(gains.after - gains.before) == pytest.approx(list(gains.lead))
    assert list(gains.low > 0) == [True, True, False, False]


def test_only_runs_of_the_same_experiment_count_as_other_seeds(tmp_path, repository):
    text = (repository / "params/learning.yml").read_text()
    runs_made = {"one": "seed: 1", "twin": "seed: 1", "longer": "seed: 2"}
    for name, seed in {"learning": "", **runs_made}.items():
        (tmp_path / "figures" / name).mkdir(parents=True)
        pd.DataFrame({"lead": [0.1]}).to_csv(path := tmp_path / "figures" / name / "06_gains.csv")
        shutil.copy(path, path.with_name("07_gains.csv"))
        (tmp_path / "data" / name).mkdir(parents=True)
        settings = text.replace("max_steps: 48", "max_steps: 99") if name == "longer" else text
        (tmp_path / "data" / name / "profile.yml").write_text(settings.replace("seed: 0", seed))
    run = params.load("learning", out=tmp_path, rl=None, lessons=None)
    with_others = run.lessons.model_copy(update={"other_seeds": [*runs_made, "absent"]})
    with pytest.warns(UserWarning, match="is left out") as warned:
        folders = lessons.seed_runs(run.model_copy(update={"lessons": with_others}))
    assert {seed: folder.name for seed, folder in folders.items()} == {0: "learning", 1: "one"}
    assert [str(each.message).split("'")[1] for each in warned] == ["twin", "longer"]
