"""A MapQA run as format 1 stored it. Every later release must open it, and pay for none of it again."""

import shutil

import pytest
from stand_in import StandIn

from mapreason import evaluation, mapqa

STORED = "tests/stored/mapqa-run-1"


@pytest.fixture
def data(repository, tmp_path):
    return shutil.copytree(repository / STORED, tmp_path / "run")


def test_stored_scores_and_calibrations_open_whole(data, repository):
    board = evaluation.leaderboard(mapqa.read_scores(data)).set_index("run")
    assert board.accuracy.to_dict() == {"reader, tiles": 1, "reader, blind": 0}
    assert mapqa.read_calibrations(data)[""].invert(0.5) == pytest.approx(0.505, abs=0.0005)
    original = (repository / STORED / "mapqa/scores.parquet").read_bytes()
    assert (data / "mapqa/scores.format-1.parquet").read_bytes() == original
    assert mapqa.read_replies(data).raw.tolist() == ["Final answer: 3.5", "I cannot tell"]


def test_stored_replies_and_verdicts_are_reused(data):
    replies = mapqa.ask(StandIn(model="reader", tile_size=32), mapqa.load_questions(data), data, ["tiles", "blind"])
    assert replies.reused.all() and replies.n_images.tolist() == [2, 0]
    assert mapqa.judge(replies, StandIn(model="judge"), data).correct.tolist() == [True, False]
