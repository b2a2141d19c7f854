"""A view of MapQA as a task: how its questions are put to a model, and how the replies are judged."""

import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, get_args

import pandas as pd

from .. import _migrations, evaluation
from .._io.errors import InputError
from .._io.files import read_text
from .._io.settings import in_shard, listed
from ..evaluation import Item, Model, Task, Turn, as_model, item_version, normalised, rule_verdict
from .calibration import BY_PEOPLE
from .maps import kept_side, map_digest, map_size, prepare
from .people import ANSWERING, ANSWERS, FLAGS, read_ratings
from .questions import as_table, load_questions
from .settings import View, require_writer

ZOOM = "zoom"
OPENING = "You answer a question about a map."
INSTRUCTION = 'Be brief. If you need to reason, do that first, and end with "Final answer:" and the answer alone.'
SUMMARY = (
    "We evaluate on the MapQA task [@arnold_mapqa]: open questions about large maps, each marked right or wrong "
    "against a reference answer. Questions about one map form one cluster, and chance is how often the answer to "
    "another question of the same skills would be right. Scores are the judge's raw verdicts. Where it gave none, "
    "people's ratings stand in, or else the outcome is unknown."
)
DRAWN = " The sheets and questions were made from OpenStreetMap [@openstreetmap], and are not the paper's."


class MapTask(Task):
    """Open `questions` about maps, which models see in one `view`: "tiles", "downscaled", "overview" or "blind".

    A model whose solver is `zoom` has the view "zoom" instead: it starts from downscaled sheets, and crops originals.
    The text of a model's own prompt file, or else of `prompt`, replaces our instruction after the question.
    Replies are judged by the model `judge`, or by the rules if that is None. The scores also have each run's `view`,
    and each request's `n_images` and `scale`, where 1 is the map's own resolution.
    """

    facets = {"Difficulty": "difficulty", "Place": "map", "Topic": "topic", "Skill": "skills"}  # noqa: RUF012
    study_file, flags = ANSWERS, FLAGS
    is_ordered = True

    def __init__(
        self,
        questions: pd.DataFrame,
        view: str = "tiles",
        prompt: Path | str | None = None,
        judge: Model | Callable | None = None,
    ) -> None:
        if view not in get_args(View):
            raise InputError(f"there is no view '{view}', only {', '.join(get_args(View))}")
        super().__init__("MapQA", questions, instructions=ANSWERING, judge=judge)
        self.view, self.prompt_file = view, prompt
        self.summary = SUMMARY + DRAWN if (self.items["source"] == "rendered").any() else SUMMARY

    # From items to requests

    def prepare(self, items: pd.DataFrame) -> pd.DataFrame:
        if absent := [name for name in ("id", "question", "answer", "images", "map") if name not in items]:
            raise InputError(f"the questions lack the column(s) {', '.join(absent)}; see mapqa.read_questions")
        if "skills" not in items:
            items = items.assign(skills=[[]] * len(items))
        images = pd.Series([list(map(Path, paths)) for paths in items["images"]], dtype=object)
        return items.assign(images=images, cluster=items["map"], chance=guess_rates(items))

    def items_for(self, model: Model) -> pd.DataFrame:
        """The questions are in asking order, so the first few cover many maps."""
        return self.items.iloc[: require_writer(model).limit]

    def view_for(self, model: Model) -> str:
        return ZOOM if model.solver and model.solver.name == ZOOM else self.view

    def wording(self, model: Model) -> tuple[str, str]:
        """The name and text of the instruction that follows each question."""
        path = model.prompt or self.prompt_file
        if not path:
            return "default", INSTRUCTION
        text = read_text(Path(path)).strip()
        if not text:
            raise InputError(f"{path}: the prompt file is empty")
        return Path(path).stem, text

    def requests(self, items: pd.DataFrame, model: Model, folder: Path, dry_run: bool = False) -> pd.DataFrame:
        _, instruction = self.wording(model)
        shown = prepare(self.wanted_images(items, model, folder), folder, dry_run)
        scales = [each.scale * (1 if dry_run else _further_scale(model, each.images)) for each in shown]
        return pd.DataFrame(
            {
                "prompt": [f"{question}\n{instruction}" for question in items["question"]],
                "images": [each.images for each in shown],
                "system": [f"{OPENING} {each.system}" for each in shown],
                "n_images": [len(each.images) for each in shown],
                "scale": scales,
            }
        )

    def wanted_images(self, items: pd.DataFrame, model: Model, folder: Path) -> list[tuple[list[Path], Model, str]]:
        """What `maps.prepare` cuts for these items. A solver's examples have one small image of each sheet."""
        view = self.view_for(model)
        if view == ZOOM or ("is_example" in items and view != "blind"):
            view = "downscaled"
        model = _with_tile_size(model, folder)
        return [(paths, model, view) for paths in items["images"]]

    def describe(self, model: Model) -> dict[str, Any]:
        about, view = super().describe(model), self.view_for(model)
        name = about["run"]
        return about | {"run": name if view == ZOOM else f"{name}, {view}", "model": name, "view": view}

    def manifest(self, model: Model) -> dict[str, Any]:
        names = {name: self.describe(model)[name] for name in ("run", "model", "view", "prompt")}
        return names | {"prompt_text": self.wording(model)[1], "tile_size": model.tile_size}

    def versions(self, items: pd.DataFrame) -> list[str]:
        rows = items[["id", "question", "images"]].itertuples(index=False)
        return [item_version(name, question, list(map(map_digest, maps))) for name, question, maps in rows]

    # From replies to scores

    def grade(self, replies: pd.DataFrame, folder: Path) -> pd.DataFrame:
        """Several people's answers to one question are its samples."""
        if "person" in replies and "sample" not in replies:
            is_crowd = "is_crowd" in replies and bool(replies["is_crowd"].any())
            if is_crowd or replies["person"].nunique() > 1:
                replies = evaluation.pool_people(replies, replies["run"].iloc[0], is_crowd)
        return judge_replies(replies, self.judge, folder)

    def left_out_of_scores(self) -> list[str]:
        return [*super().left_out_of_scores(), "urls", "option_probabilities"]

    # What solvers ask of a task

    def agree(self, item: Item, first: Any, second: Any) -> bool:
        """The rules get no question, so "about 800 m" and "800" join "800 m", and no other length does."""
        first, second = normalised(first), normalised(second)
        return bool(rule_verdict("", first, second) or rule_verdict("", second, first))

    def originals(self, item: Item, sent: Sequence[Path]) -> Sequence[Path]:
        return item["images"] if len(item["images"]) == len(sent) else sent

    def examples(
        self, item: Item, count: int, seed: int, worked: Path | None, ask: Callable[[pd.DataFrame], pd.DataFrame]
    ) -> Sequence[Turn]:
        """MapQA has no training split, so these are questions of the set that share no sheet with this one."""
        others = self.items[self.items["images"].map(set(item["images"]).isdisjoint)]
        others = others[others["map"] != item["map"]]
        if len(others) < count:
            raise InputError(f"few_shot: {count} examples are wanted, and other maps have {len(others)} questions")
        chosen = others.iloc[random.Random(f"examples {seed} {item['id']}").sample(range(len(others)), count)]
        requests, turns = ask(chosen.assign(is_example=True)), []
        for example, request in zip(chosen.to_dict("records"), requests.to_dict("records"), strict=True):
            turns += [Turn("user", request["prompt"], request["images"]), Turn("assistant", self.right_reply(example))]
        return turns


def guess_rates(questions: pd.DataFrame) -> pd.Series:
    """Each question's chance level: how often the answer to another question of the same skills is its answer too."""
    kinds = questions["skills"].map(lambda skills: "; ".join(sorted(skills)))
    alike = questions.groupby([kinds, questions["answer"].map(normalised)])["id"].transform("size")
    return ((alike - 1) / (kinds.map(kinds.value_counts()) - 1)).fillna(0).astype(float)


def _with_tile_size(model: Model, folder: Path) -> Model:
    """Unless a size is set, tiles are as large as the provider keeps them, or as this folder has paid for."""
    side = kept_side(model)
    if side is None or model.tile_size or getattr(model, "image_size", None):
        return model
    side = _migrations.kept_tile_sizes(folder).get(evaluation.model_key(model.identity()), side)
    return model.model_copy(update={"tile_size": side})


def _further_scale(model: Model, images: Sequence[Path]) -> float:
    """How much the last of `images` shrinks once it is cut: to the model's `image_size`, or at its provider."""
    own, kept = getattr(model, "image_size", None), kept_side(model)
    if not images or not (own or kept):
        return 1
    size = map_size(images[-1])
    return min(1, own / max(size) if own else 1, kept / min(size) if kept else 1)


def runs_of(
    models: Model | Callable | Sequence[Model | Callable],
    questions: pd.DataFrame | None,
    views: str | Sequence[str] = "tiles",
    prompt: Path | str | None = None,
) -> list[tuple[Model, MapTask]]:
    """Each model with the task of each of its views. One that zooms has a single view.

    With no `questions`, the tasks still name and word the runs.
    """
    if questions is None:
        questions = as_table([])
    tasks = [MapTask(questions, view, prompt) for view in dict.fromkeys(listed(views))]
    runs = []
    for model in [require_writer(each) for entry in listed(models) for each in as_model(entry).swept()]:
        by_view = {task.view_for(model): task for task in tasks}
        runs += [(model, task) for task in by_view.values()]
    return runs


def ask(
    models: Model | Callable | Sequence[Model | Callable],
    questions: pd.DataFrame,
    folder: Path | str,
    views: str | Sequence[str] = "tiles",
    prompt: Path | str | None = None,
    shard: str = "",
) -> pd.DataFrame:
    """Evaluate each model on the `MapTask` of each view, judged by the rules. No reply is asked for twice."""
    folder, runs = Path(folder), runs_of(models, questions, views, prompt)
    # All tiles are cut first, so that each map is decoded once, and a damaged one is found before anything is paid.
    wanted = []
    for model, task in runs:
        task.wording(model)
        items = task.items_for(model)
        wanted += task.wanted_images(items.loc[in_shard(shard, items["id"])] if shard else items, model, folder)
    prepare(wanted, folder)

    tables = []
    for model, task in runs:
        scores = evaluation.evaluate_task(model, task, folder, shard)
        if task.view_for(model) == ZOOM:
            scores["model"] = _direct_twin(model, [other for other, _ in runs]).describe()["run"]
        tables.append(scores)
    scores = evaluation.combine(tables)
    return scores if len(scores) else scores.assign(view="", n_images=0, scale=1.0)


def _direct_twin(model: Model, models: Sequence[Model]) -> Model:
    """Zooming is one more view of the same model asked directly, if that is among `models`."""
    plain = {"name": "", "limit": None, "repeats": 1, "max_images": 1, "max_dollars": None}
    return next((other for other in models if dict(other) | plain == dict(model.direct()) | plain), model)


def judge(replies: pd.DataFrame, model: Model | Callable | None, folder: Path | str | None = None) -> pd.DataFrame:
    """Judge each row's `raw` against its `answer` to `question`, by `model`, or by the rules if that is None.

    Sets `pred`, the final answer, which is all that the judge sees of a reply; `verdict`, which is "right", "wrong" or
    "undecided"; `correct`; `judge`; and `judge_raw`. People's ratings in the run's `folder` settle what is undecided.
    Chance is that of the set which is saved there, if it holds all these questions.
    """
    judged = judge_replies(replies, model, folder)
    if folder is not None and {"id", "chance"} <= set(judged):
        saved = load_questions(folder)
        if len(saved) and judged["id"].isin(saved["id"]).all():
            judged["chance"] = judged["id"].map(guess_rates(saved).set_axis(saved["id"]))
    return judged


def judge_replies(replies: pd.DataFrame, model: Model | Callable | None, folder: Path | str | None) -> pd.DataFrame:
    judged = evaluation.judge_answers(replies.drop(columns="pred", errors="ignore"), model, folder)
    if "model" in judged:
        judged["scoring"] = ("judged by " + judged["judge"].astype("str")).mask(judged["model"] == "person", "person")
    if folder is None or judged["correct"].notna().all():
        return judged
    rated = read_ratings(folder, judged)
    is_settled = judged["correct"].isna() & rated.notna()
    judged["correct"] = judged["correct"].mask(is_settled, rated)
    judged["judge_raw"] = judged["judge_raw"].mask(is_settled, BY_PEOPLE)
    return evaluation.with_verdicts(judged)
