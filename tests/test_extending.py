"""The manual's back end, imagery source and probe, each used from a user's own file."""

import re
from pathlib import Path

import pandas as pd
import pytest
import yaml
from PIL import Image

import mapreason
from mapreason import m2sv, params

MANUAL = "\n".join(path.read_text(encoding="utf-8") for path in Path(__file__).parents[1].glob("docs/*.md"))


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Image.new("RGB", (64, 64), "red").save("red.png")


def save(name):
    """Save the manual's file of this name, and return the block of a profile that follows it, if one does."""
    found = re.search(rf"(?s)Your file `{name}`[^`]*```python\n(.*?)```\s*(?:```yaml\n(.*?)```)?", MANUAL)
    Path(name).write_text(found[1], encoding="utf-8")
    return yaml.safe_load(found[2] or "")


def test_a_back_end():
    (model,) = params.Run(**save("last_letter.py")).models
    item = {"question": "Which?", "images": "red.png", "options": ["red", "green", "blue"], "answer": "blue"}
    task = mapreason.Task("colours", pd.DataFrame([item]))
    first, again = (mapreason.evaluate(model, task, "run").iloc[0] for _ in range(2))
    assert (first.raw, first.correct, first.reused, again.reused) == ("The answer is C", True, False, True)


def test_an_imagery_source_by_its_file_or_as_an_object():
    keys = save("my_maps.py")["imagery"]["overhead"]
    from my_maps import CutMaps

    Path("maps").mkdir()
    Path("red.png").rename("maps/7.png")
    item = {"intersection_id": "7", "lat": 60.17, "lng": 24.94}
    for overhead in (keys, CutMaps(**keys | {"source": ""})):
        imagery = m2sv.Photographs(m2sv.Sources(overhead=overhead), cache="downloads")
        assert imagery.overhead(item).getpixel((639, 639)) == (255, 0, 0)
        assert "Map: The city's survey (CC-BY-4.0)." in imagery.credit(item)


def test_a_probe():
    save("my_probes.py")
    item = {"dataset": "mine", "id": "1", "image_map": "red.png", "image_sv": "red.png", "options": ["A", "B"]}
    settings = m2sv.Probing(own="my_probes.py:grey_view", only="grey_view")
    probes = m2sv.Probes(pd.DataFrame([item]).assign(answer="A"), "run", settings)

    def sees_red(request):
        red, green, _ = Image.open(request.images[1]).convert("RGB").getpixel((9, 9))
        return "A" if red > green + 50 else "B"

    scores = mapreason.evaluate(sees_red, probes.task(), "run")
    assert scores[["probe", "pred"]].to_numpy().tolist() == [["grey_view", "B"]]
