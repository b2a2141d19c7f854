"""A trained model is never tested on a junction that it learned from, whichever profile scores it."""

import pytest
from m2sv_items import make_items

from mapreason import InputError, evaluation, m2sv
from mapreason.m2sv.tasks.arrows import unseen


def trained_on(folder, items):
    m2sv.save_traces(items.assign(split="train", fate="kept", raw="A"), folder)
    for name in ("sft-1/checkpoint-2", "merged-1"):
        (folder / "training" / name).mkdir(parents=True, exist_ok=True)
        for file in ("adapter_config.json", "config.json"):
            (folder / "training" / name / file).write_text("{}")
    adapted = evaluation.TransformersModel(model="org/base", adapter=folder / "training/sft-1/checkpoint-2")
    return adapted, evaluation.TransformersModel(model=str(folder / "training/merged-1"))


def test_shared_junctions_are_left_out_and_counted(tmp_path):
    items = make_items(tmp_path / "images", "ABCAB")
    for model in trained_on(tmp_path / "mine", items[:2]):
        with pytest.warns(UserWarning, match="2 of 5 items are left out"):
            assert list(unseen(model, items).id) == ["item2", "item3", "item4"]
        assert len(unseen(model, items.assign(split="validation"))) == 5
        with pytest.raises(InputError, match="trained on every junction"):
            unseen(model, items[:2])
    assert len(unseen(evaluation.TransformersModel(model="org/base"), items)) == 5


def test_an_adapter_keeps_its_junctions_when_its_profile_is_sampled_again(tmp_path):
    items = make_items(tmp_path / "images", "ABCAB")
    adapted, _ = trained_on(tmp_path / "mine", items[:2])
    m2sv.set_variant(tmp_path / "mine", "SFT", adapted)
    trained_on(tmp_path / "mine", items[4:])
    with pytest.warns(UserWarning, match="2 of 5"):
        assert list(unseen(adapted, items).id) == ["item2", "item3", "item4"]
