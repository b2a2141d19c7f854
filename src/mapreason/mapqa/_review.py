"""A run of MapQA for those who read its results."""

from pathlib import Path

from .._core.errors import InputError
from .._core.review import Review, listed
from ._judging.scores import read_scores
from ._questions.saved_set import _saved, load_questions

TASK = (
    "We evaluate on the MapQA task [@arnold_mapqa]: open questions about large maps, each marked right or wrong "
    "against a reference answer. Questions about one map form one cluster, and chance is how often the answer to "
    "another question of the same skills would be right. Scores are the judge's raw verdicts. Where it gave none, "
    "people's ratings stand in, or else the outcome is unknown."
)
DRAWN = " The sheets and questions were made from OpenStreetMap [@openstreetmap], and are not the paper's."


def may_share(folder: Path) -> bool:
    """Only the sheets that we draw are known to have a licence."""
    try:
        return _saved(folder)["source"] in ("rendered", "")
    except InputError:
        return False


def review(folder: Path) -> Review:
    scores = read_scores(folder).assign(notebook="22")
    items = scores.drop_duplicates(["dataset", "id"]).reset_index(drop=True)
    asked = load_questions(folder).set_index("id").loc[items["id"]]
    items = items[["dataset", "id", "question", "answer", "description"]].assign(
        images=[list(map(str, paths)) for paths in asked["images"]],
        credit=list(asked["credit"]),
        identity=list(map(repr, zip(items["question"], items["answer"], strict=True))),
        Difficulty=listed(items["difficulty"]),
        Place=listed(items["map"]),
        Topic=listed(items["topic"]),
        Skill=list(map(list, items["skills"])),
    )
    task = TASK + DRAWN * bool((scores["source"] == "rendered").any())
    return Review(scores, items, task, facets=("Difficulty", "Place", "Topic", "Skill"))
