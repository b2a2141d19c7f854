"""What SmolVLM-256M costs on this CPU with and without the back end's speed-ups, and whether its replies differ."""

import argparse
import tempfile
import time
from pathlib import Path
from unittest import mock

import pandas as pd

from mapreason import evaluation, m2sv, osm
from mapreason._io.files import shipped
from mapreason.evaluation.backends import local


def draw_items(folder, junctions):
    """Every arm of a few junctions, so that maps are shared as they are in `quickstart`."""
    sampling = m2sv.Sampling(total=junctions, train_share=0, validation_share=0, test_share=1)
    extracts = osm.gather_extracts([shipped() / "data/test.osm.pbf"], [], folder, sampling)
    m2sv.write_blueprint(m2sv.sample(extracts, sampling)[0], folder / "blueprint.jsonl")
    m2sv.build_dataset(folder / "blueprint.jsonl", m2sv.RenderedImagery(extracts, m2sv.Rendering()), folder / "dataset")
    return m2sv.built_items(folder, 0)


def ask(model, requests):
    """The replies, and the seconds of CPU that each took once the model was loaded."""
    backend, replies = model.open(), []
    started = time.process_time()
    for start in range(0, len(requests), backend.batch_size):
        replies += backend.answer(requests[start : start + backend.batch_size])
    return replies, (time.process_time() - started) / len(requests)


def compare(model, requests):
    with mock.patch.object(local, "speed_up"):
        plain, before = ask(model, requests)
    fast, after = ask(model, requests)
    row = {"scoring": model.scoring, "items": len(requests), "CPU s before": before, "CPU s after": after}
    row["same replies"] = sum(one.raw == other.raw for one, other in zip(plain, fast, strict=True))
    if model.scoring == "letters":
        first, second = (pd.DataFrame([each.option_probabilities for each in replies]) for replies in (plain, fast))
        row["largest change in a probability"] = (first - second).abs().max(axis=None)
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--junctions", type=int, default=4)
    parser.add_argument("--image-size", type=int, default=192)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        items = draw_items(Path(folder), options.junctions)
        prompt = m2sv.Prompt.read(shipped() / "params/short_prompt.txt")
        requests = list(evaluation.keyed(prompt.requests(items)).values())
        rows = []
        for scoring in ("letters", "generate"):
            model = evaluation.TransformersModel(scoring=scoring, image_size=options.image_size, max_tokens=12)
            rows.append(compare(model, requests))
    print(pd.DataFrame(rows).to_string(index=False, na_rep=""))


if __name__ == "__main__":
    main()
