"""Both back ends hand a model the picture that a viewer shows."""

import base64
import io

import numpy as np
import pandas as pd
import pytest
from fake_servers import completion, serving
from picture_files import MISREAD, SEEN
from PIL import Image

from mapreason import evaluation
from mapreason.evaluation import Request


@pytest.mark.slow
@pytest.mark.parametrize("name", ["big-endian.tif", "turned-mpo.jpg"])
def test_hosted_and_local_models_see_a_deep_or_turned_picture_rightly(tmp_path, name):
    from mapreason.evaluation import load_images

    (path := tmp_path / name).write_bytes(MISREAD[name]())
    with serving(lambda request: completion("A")) as server:
        requests = pd.DataFrame({"id": ["a"], "prompt": ["?"], "images": [[path]]})
        evaluation.evaluate(evaluation.OpenAIModel(model="m", base_url=server.url), requests, tmp_path)
    url = server.seen[-1].body["messages"][-1]["content"][0]["image_url"]["url"]
    hosted = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))
    for seen in (hosted, *load_images(Request("a", "?", [path]), None)):
        assert np.abs(np.asarray(seen, int) - SEEN).max() <= 5
