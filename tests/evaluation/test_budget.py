"""An entry's `max_dollars` bounds all that it has ever spent in a profile."""

import pandas as pd
import pytest
import toy_town
from fake_servers import completion, serving
from m2sv_items import make_items
from PIL import Image

from mapreason import evaluation, m2sv, mapqa, params
from mapreason.evaluation import spending

pytestmark = pytest.mark.filterwarnings("ignore:.*it is blank", "ignore:.*spending cap")


@pytest.fixture
def server():
    with serving(lambda request: completion(r"Final answer: \boxed{A}")) as server:
        yield server


@pytest.fixture
def entry(server):
    """Each of its replies costs $1."""
    return {"backend": "openai", "model": "m", "base_url": server.url, "input_price": 500, "output_price": 5000}


@pytest.fixture
def items(tmp_path):
    return make_items(tmp_path / "images", "AB" * 10)


def run_profile(items, folder, *entries):
    models = params.Run(models=list(entries)).models
    for model in models:
        m2sv.evaluate(model, items, folder)
    return list(spending(models, folder).spent)


@pytest.mark.parametrize(
    "edit",
    [
        {"samples": 3},
        {"samples": 1},
        {"limit": 20},
        {"name": "renamed"},
        {"temperature": 0.5},
        {"solver": "vote"},
        {"sweep": {"temperature": [0.1, 0.2, 0.3]}},
    ],
    ids=str,
)
def test_no_edit_renews_a_budget(server, entry, items, tmp_path, edit):
    first = entry | {"max_dollars": 7, "samples": 5, "limit": 10}
    assert run_profile(items, tmp_path, first) == run_profile(items, tmp_path, first | edit) == [7]
    assert len(server.seen) == 7
    assert run_profile(items, tmp_path, first | edit | {"max_dollars": 9}) == [9] == [len(server.seen)]


def test_two_entries_of_one_model_each_have_their_own_and_a_shared_reply_counts_once(server, entry, items, tmp_path):
    both = entry | {"max_dollars": 4}, entry | {"max_dollars": 3, "name": "again"}
    assert run_profile(items, tmp_path, *both) == run_profile(items, tmp_path, *both) == [4, 3]
    assert len(server.seen) == 7


def test_probes_skills_and_the_direct_twin_draw_on_the_same_budget(server, entry, tmp_path):
    toy_town.build_town(tmp_path, test=24, train=2)
    items = m2sv.built_items(tmp_path, 0)
    (model,) = params.Run(models=[entry | {"max_dollars": 30, "solver": "heading_up"}]).models
    ((_, twin),) = evaluation.with_direct([model])
    m2sv.evaluate(model, items, tmp_path)
    assert evaluation.evaluate_task(twin, m2sv.Probes(items[:3], tmp_path).task(), tmp_path).status.eq("error").any()
    ladder = m2sv.Ladder(tmp_path)
    assert ladder.score(twin, ladder.questions(items, ["compass"])).status.eq("error").all()
    assert list(spending([model], tmp_path).spent) == [30] == [len(server.seen)]


def test_views_share_a_budget_and_a_judge_of_the_same_model_has_its_own(server, entry, tmp_path):
    Image.new("RGB", (90, 60), "green").save(tmp_path / "map.png")
    asked = pd.DataFrame({"question": ["Where?", "What?", "When?"], "answer": "mill", "images": "map.png"})
    asked.to_csv(tmp_path / "questions.csv", index=False)
    questions = mapqa.save_questions(mapqa.read_questions(tmp_path / "questions.csv"), tmp_path, tmp_path)
    run = params.Run(benchmark="mapqa", models=[entry | {"max_dollars": 4}], judge=entry | {"max_dollars": 2})
    mapqa.judge(mapqa.ask(run.models, questions, tmp_path, ["tiles", "blind"]), run.judge, tmp_path)
    assert list(spending([*run.models, run.judge], tmp_path).spent) == [4, 2] and len(server.seen) == 6


def test_shards_divide_what_is_left(server, entry, items, tmp_path):
    model = evaluation.OpenAIModel(**entry, max_dollars=8)
    m2sv.evaluate(model, items[:2], tmp_path)
    for shard, total in [("1/2", 5), ("1/2", 5), ("2/2", 8)]:
        m2sv.evaluate(model, items, tmp_path, shard=shard)
        assert len(server.seen) == total


def test_a_run_says_first_that_it_will_buy_replies_again_for_changed_images(server, entry, items, tmp_path):
    model = evaluation.OpenAIModel(**entry, limit=2)
    m2sv.evaluate(model, items, tmp_path)
    Image.new("RGB", (32, 32), "blue").save(items.image_sv[0])
    with pytest.warns(UserWarning, match="about to be bought again"):
        m2sv.evaluate(model, items, tmp_path)
