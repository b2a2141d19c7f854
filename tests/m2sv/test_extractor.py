"""The model that reads the replies which the parser left, over loopback."""

import json

import pandas as pd
import pytest
from fake_servers import completion, failure, serving

from mapreason import InputError
from mapreason.evaluation import ConstantModel, OpenAIModel
from mapreason.m2sv import combine, extract_letters
from mapreason.m2sv.tasks.arrows import ITEM_COLUMNS, PERSON, score

NORTH, EAST = "Everything favours the arm marked B.", "The arm marked C wins."
OURS = {"model": "m", "prompt": "default", "scoring": "generate", "image_size": "as stored"}


def scored(raws, statuses="complete", run="run", **about):
    ids = [str(number) for number in range(len(raws))]
    items = pd.DataFrame({"id": ids, "dataset": "d", "n_options": 3, "answer": "B"}).reindex(columns=ITEM_COLUMNS)
    replies = pd.DataFrame({"id": ids, "raw": raws, "status": statuses})
    return combine([score(replies, items, run=run, **OURS | about)])


def reader(said):
    return serving(lambda request: said[json.loads(request.prompt)["reply"]])


def extractor(server):
    return OpenAIModel(model="extractor", base_url=server.url, attempts=1)


def test_only_finished_unparsed_replies_of_models_are_read_each_once(tmp_path):
    raws = [f"<think>SECRET</think>{NORTH}", EAST, "Who knows.", r"\boxed{A}", "<think>B", " ", "cut", "no", "down"]
    runs = [
        scored(raws, [*["complete"] * 6, "truncated", "refused", "error"]),
        scored([NORTH], run="file", scoring="imported", image_size="unknown"),
        scored(["the authors'"], run="recorded", image_size="unknown"),
        scored(["a person's"], run="person", **PERSON),
    ]
    scores = pd.concat(runs)
    said = {NORTH: completion("Choice: B"), EAST: completion("**C**"), "Who knows.": completion("Choice: no answer")}
    with reader(said) as server:
        table = extract_letters(scores, extractor(server), tmp_path)
        pd.testing.assert_frame_equal(extract_letters(scores, extractor(server), tmp_path), table)
    assert sorted(request.prompt for request in server.seen) == sorted(
        json.dumps({"options": ["A", "B", "C"], "reply": reply}) for reply in said
    )
    assert all(len(request.body["messages"][-1]["content"]) == 1 for request in server.seen)
    assert table[table.extracted][["run", "pred", "correct"]].values.tolist() == [
        ["run", "B", True],
        ["run", "C", False],
        ["file", "B", True],
    ]
    pd.testing.assert_frame_equal(table.loc[~table.extracted, scores.columns], scores[~table.extracted])
    assert scores.pred.count() == 1 and list(tmp_path.glob("extractions/*/predictions.jsonl"))


def test_anything_but_one_offered_letter_is_no_answer(tmp_path):
    answers = ["Choice: D", "Choice: A or B", "The answer is B.", "Choice: B\nBut maybe not.", "<think>B", "a", ""]
    said = {f"reply {number}": completion(text) for number, text in enumerate(answers)}
    said["cut"] = completion("Choice: B", finish="length")
    with reader(said) as server:
        table = extract_letters(scored(list(said)), extractor(server), tmp_path)
    assert len(server.seen) == len(said) and not table.extracted.any() and table.pred.isna().all()


@pytest.mark.slow
@pytest.mark.parametrize("raws", [[EAST, NORTH], [NORTH]])
def test_a_failed_request_is_shown_and_sent_again(raws, tmp_path, capsys):
    said = {EAST: completion("Choice: C"), NORTH: failure(500, "overloaded")}
    with reader(said) as server:
        table = extract_letters(scored(raws), extractor(server), tmp_path)
        assert "overloaded" in table.extraction_error.iloc[-1] and table.extracted.sum() == len(raws) - 1
        assert f"could not read 1 of {len(raws)} unparsed" in capsys.readouterr().err
        said[NORTH] = completion("Choice: B")
        table = extract_letters(scored(raws), extractor(server), tmp_path)
    assert len(server.seen) == len(raws) + 1 and table.extracted.all() and not table.extraction_error.any()


@pytest.mark.parametrize("scores", [scored([NORTH, "A"]), combine([])])
def test_without_an_extractor_nothing_changes(scores, tmp_path):
    table = extract_letters(scores, None, tmp_path)
    pd.testing.assert_frame_equal(table[scores.columns], scores)
    assert table.extracted.dtype == bool and not table.extracted.any()


def test_a_model_that_must_pick_a_letter_is_refused(tmp_path):
    with pytest.raises(InputError, match="must be able to say that there is none"):
        extract_letters(scored([NORTH]), ConstantModel(), tmp_path)
