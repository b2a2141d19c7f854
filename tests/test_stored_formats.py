"""Files as released versions wrote them. They must go on opening, so add to these and never rewrite them."""

import shutil

import pandas as pd

import mapreason
from mapreason import evaluation

# Never contacted while the stored replies are found. Nothing listens there.
SERVER = "http://127.0.0.1:9/v1"


def test_a_version_1_log_is_read_and_its_paid_replies_are_still_reused(repository, tmp_path):
    stored = shutil.copytree(repository / "tests/stored/predictions-1", tmp_path / "stored")
    (run,) = (path for path in stored.iterdir() if path.is_dir())
    rows = mapreason.read_predictions(run)
    assert list(rows.status) == ["complete", "truncated"]
    assert list(rows.pred.fillna("")) == ["B", ""]

    model = evaluation.OpenAIModel(model="stand-in", base_url=SERVER, max_tokens=50, attempts=1)
    asked = {"prompt": "Which?", "images": [[stored / "image.png"]] * 2, "options": [["A", "B"]] * 2}
    replies = evaluation.evaluate(model, pd.DataFrame({"id": ["1", "2"], **asked, "answer_prefix": "So:"}), stored)
    assert list(replies.reused) == [True, True]
    assert list(replies.raw) == list(rows.raw)
