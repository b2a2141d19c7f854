"""Whole builds of photographs: shares of cities, money, faults, kills, shards and export."""

import json
import multiprocessing
import subprocess
import sys
import time
from functools import partial

import fake_imagery
import pandas as pd
import papermill
import pytest
from fake_servers import completion, serving
from hypothesis import given
from hypothesis import strategies as st
from jupyter_core.utils import run_sync
from osm_files import Town
from photo_support import contents, item, studio_fixture, world_fixture  # noqa: F401

from mapreason import InputError, m2sv, params, runner
from mapreason._pipeline import execute
from mapreason._pipeline import plan as _plan
from mapreason.m2sv import dataset_images
from mapreason.m2sv.dataset_images import Job
from mapreason.m2sv.sampling import fill_quotas

ROWS = [item(n) for n in range(12)]


@given(st.lists(st.lists(st.booleans(), max_size=30), max_size=5), st.integers(1, 60), st.integers(1, 20))
def test_quotas_are_those_of_dealing_every_usable_junction_in_turn(places, total, cap):
    queues = {str(p): [(str(p), n, good) for n, good in enumerate(flags)] for p, flags in enumerate(places)}
    ranked = sorted((rank, x) for queue in queues.values() for rank, x in enumerate([x for x in queue if x[2]][:cap]))
    chosen = fill_quotas(queues, total, cap, lambda entries: [good for *_, good in entries])
    assert sorted(chosen) == sorted(entry for _, entry in ranked[:total])


@pytest.mark.slow
def test_a_shortfall_is_shared_whatever_the_order_of_replies(studio, world, tmp_path):
    towns = {"Big": (48, 9), "Large": (50, 9), "Small": (52, 2)}
    extracts = {
        x: Town(lat, first_id=lat * 1000).grid(n, n).save(tmp_path / f"{x}.osm") for x, (lat, n) in towns.items()
    }
    settings = m2sv.Sampling(total=45, max_per_place=25, items_per_junction="one", split_by="place")
    world.coverage, samples = 0.6, []
    for threads, world.failing in [(1, 0), (32, 0.05)]:
        with pytest.warns(UserWarning, match=r"Small \(\d of 15\). The other places make up for it"):
            imagery = studio.imagery(cache=f"cache {threads}", concurrency=threads)
            samples.append(m2sv.sample(extracts, settings, photographs=imagery))
    (blueprint, funnel), (again, _) = samples
    assert blueprint.equals(again) and len(blueprint) == 45 and not world.billed
    assert abs(funnel.kept[0] - funnel.kept[1]) <= 1 and funnel.no_panorama[0] and funnel.cap[0]
    assert (funnel.found == funnel.drop(columns=["place", "found", "items"]).sum(axis="columns")).all()
    assert blueprint.sv_distance_m.between(1.9, 2.1).all() and blueprint.sv_pano_id.is_unique
    with pytest.warns(UserWarning, match="That leaves 5. of 100 junctions"):
        m2sv.sample(extracts, settings.model_copy(update={"total": 100}), photographs=imagery)


def test_the_cost_is_stated_and_capped_before_anything_is_paid(studio, world, capsys):
    rows = [*ROWS, item(0, id="other arm", answer="C")]
    cost = m2sv.estimate(studio.write(rows), studio.imagery(), studio.folder)
    assert (cost.requests, cost.dollars) == (25, pytest.approx(13 * 0.007 + 12 * 0.002))
    for cap in [{"max_dollars": 0.11}, {"max_requests": 24}]:
        with pytest.raises(InputError, match=f"25 more image requests.*over imagery.{next(iter(cap))}"):
            studio.build(rows, **cap)
    assert not world.billed
    studio.build(rows, max_dollars=0.115)
    assert world.billed.total() == 25 and str(cost) in capsys.readouterr().err
    assert studio.build(rows, max_dollars=0, cache="emptied").attrs["drawn"] == 0
    studio.build(rows, max_dollars=0, rendering={"jpeg_quality": 50})
    assert world.billed.total() == 25
    studio.build(rows, rendering={"fov": 90})
    assert world.billed.total() == 25 + 13


@pytest.mark.slow
def test_faults_shards_and_workers_do_not_change_the_data_set(studio, world, tmp_path):
    rows = [item(n) for n in range(18)]
    studio.build(rows, "panoramax", "wms", folder="calm", cache="calm cache", concurrency=1)
    world.failing = 0.1
    parts = [studio.build(rows, "panoramax", "wms", shard=f"{n}/4") for n in (3, 1, 4, 2)]
    assert sorted(map(len, parts)) == [4, 4, 5, 5] and not (studio.folder / "manifest.json").exists()
    assert studio.build(rows, "panoramax", "wms").attrs["drawn"] == 0
    studio.build(rows, "panoramax", "wms", folder="pooled", rendering={"workers": 2})
    assert contents(studio.folder) == contents(tmp_path / "calm") == contents(tmp_path / "pooled")
    assert studio.imagery().sources.for_shard("1/4").street.requests_per_second == 500


@pytest.mark.parametrize("sources", [("google", "google"), ("panoramax", "wms")])
@pytest.mark.slow
def test_images_made_while_others_download_are_the_same_and_none_is_paid_twice(
    studio, world, tmp_path, monkeypatch, sources
):
    # Four items letter each map differently, so two workers need its base at once.
    turns = [list("ABCD"[n:] + "ABCD"[:n]) for n in range(4)]
    rows = [item(n, id=f"{n}-{labels[0]}", labels=labels) for n in range(8) for labels in turns]
    studio.build(rows, *sources, folder="in turn", cache="another cache")
    paid, world.failing = world.billed.total(), 0.1
    monkeypatch.setattr(dataset_images, "make_images", None)  # Only a worker has it now.
    assert studio.build(rows, *sources, rendering={"workers": 2}).attrs["drawn"] == 8 + 2 * len(rows)
    assert contents(studio.folder) == contents(tmp_path / "in turn") and world.billed.total() == 2 * paid


@pytest.mark.slow
def test_no_batch_waits_for_a_base_that_another_makes(studio, tmp_path, monkeypatch):
    base, batches = tmp_path / "base.jpg", []
    monkeypatch.setattr(dataset_images, "make_images", lambda _, jobs: batches.append(jobs) or {})
    with dataset_images.Workers(studio.imagery()) as workers:
        for name in ("first", "second", "first"):
            workers.submit([Job("image_base", base, {}, base), Job("image_map", tmp_path / name, {}, base)])
        workers.finish()
    assert [[job.path.stem for job in jobs] for jobs in batches] == [["base", "first"], ["base", "second"]]


@pytest.mark.slow
def test_all_items_of_a_blank_map_are_left_out_while_others_download(studio, world):
    rows = [item(n, id=f"{n}-{labels}", labels=[*labels]) for n in range(12) for labels in ("ABCD", "DCBA")]
    world.script["wms"] = [(200, fake_imagery.placeholder(96, "white"))]
    assert len(studio.build(rows, "google", "wms", rendering={"workers": 2})) == 22
    assert ["blank" in problem for problem in studio.problems()] == [True, True]


@pytest.mark.slow
def test_a_dead_worker_stops_the_paying_and_is_explained(studio, world):
    rows, world.delay_s = [item(n) for n in range(100)], 0.02
    world.script["staticmap"] = lambda _: next((each.kill() for each in multiprocessing.active_children()), None)
    with pytest.raises(RuntimeError, match=r"perhaps out of memory; lower rendering\.workers"):
        studio.build(rows, concurrency=2, rendering={"workers": 2})
    assert world.billed.total() < 200
    world.script, world.delay_s = {}, 0
    assert len(studio.build(rows)) == 100 and world.billed.total() == 200


@pytest.mark.slow
def test_after_a_kill_only_the_requests_in_flight_are_paid_again(studio, world, tmp_path):
    rows, world.delay_s = [item(n) for n in range(40)], 0.02
    sources = studio.imagery(concurrency=4).sources.model_dump_json()
    script = (
        "import sys; from mapreason import m2sv; sources = m2sv.Sources.model_validate_json(sys.argv[1]); "
        "m2sv.build_dataset('blueprint.jsonl', m2sv.Photographs(sources, 'cache', m2sv.Rendering(size=96)), 'dataset')"
    )
    studio.write(rows)
    with subprocess.Popen([sys.executable, "-c", script, sources], cwd=tmp_path) as process:
        while len(world.billed) < 20 and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert 20 <= len(world.billed) < 80
    world.delay_s = 0
    studio.build(rows)
    assert 80 <= world.billed.total() <= 84
    studio.build(rows, folder="whole", cache="other")
    assert contents(studio.folder) == contents(tmp_path / "whole")


def test_the_authors_blueprint_renders_with_its_faults_reported(studio, world, outside_data):
    path = outside_data / "m2sv-release" / "blueprints" / "train-1k.jsonl"
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    world.known = {row["sv_pano_id"]: (row["lat"], row["lng"]) for row in rows[10:]}
    built = m2sv.build_dataset(path, studio.imagery(overhead="wms", rendering={"size": 64}), studio.folder)
    assert (len(built), built.sv_replaced.sum(), set(built.split)) == (1000, 10, {"train"})
    assert sorted(studio.problems().index) == ["2051570421", "257843701", "262399953"]
    assert set(built.place) == set(params.load(places="data/m2sv-cities.txt").places)


@pytest.mark.slow
def test_open_imagery_is_exported_typed_and_googles_as_a_blueprint(studio, tmp_path):
    import datasets

    rows, export = [item(0, split="train"), item(1), item(2)], tmp_path / "export"
    built = studio.build(rows, "panoramax", "xyz")
    assert m2sv.export_dataset(studio.blueprint, studio.folder, export)
    for folder in (export, studio.folder):
        loaded = datasets.load_dataset(str(folder), cache_dir=tmp_path / "hub")
        assert loaded.num_rows == {"train": 1, "test": 2}
        first = loaded["train"][0]
        assert (first["image_sv"].size, first["credit"], first["sv_replaced"]) == ((96, 96), built.credit[0], False)
    assert all(word in (export / "README.md").read_text() for word in ("etalab-2.0", "cc-by-4.0", "Camille"))

    built = studio.build(rows, "google", "xyz")
    assert not m2sv.export_dataset(studio.blueprint, studio.folder, export)
    assert sorted(map(str, contents(export))) == ["README.md", "blueprint.jsonl"]
    again = m2sv.build_dataset(export / "blueprint.jsonl", studio.imagery("google", "xyz"), studio.folder)
    assert again.equals(built)


def test_evaluation_shards_ask_each_item_once_between_them(studio, tmp_path):
    studio.build(ROWS)
    items = m2sv.built_items(tmp_path, 0)
    with serving(lambda request: completion(r"\boxed{B}")) as server:
        model = params.load(models=[{"backend": "openai", "model": "m", "base_url": server.url, "limit": 7}]).models[0]
        parts = [m2sv.evaluate(model, items, tmp_path, shard=f"{n}/3") for n in (1, 2, 3)]
        assert m2sv.evaluate(model, items, tmp_path, shard="9/9").empty
        whole = m2sv.evaluate(model, items, tmp_path)
    assert len(server.seen) == 7 and whole.reused.all() and sorted(pd.concat(parts).id) == sorted(whole.id)


def test_shards_share_a_profile_with_each_other_but_not_with_a_whole_run(tmp_path):
    whole, first, second = (params.load(out=tmp_path, shard=shard) for shard in ("", "1/2", "2/2"))
    assert len({whole.figures, first.figures, second.figures}) == 3
    with runner._locked(first), runner._locked(second):
        for blocked in (whole, first):
            with pytest.raises(InputError, match="another run"):
                runner._locked(blocked)
    with runner._locked(whole), pytest.raises(InputError, match="another run"):
        runner._locked(whole)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["imagery.accept_google_terms=false"], "terms are reported to forbid"),
        (["imagery.street.key_env=UNSET_KEY"], "needs a key in the environment variable UNSET_KEY"),
        (["rendering.size=800"], "at most 640 px"),
        (["imagery.street=bing"], "`source` must be one of .*panoramax"),
        (["imagery.overhead={source: tiles, url: 'https://tile.openstreetmap.org/{z}/{x}/{y}.png'}"], "bans bulk"),
        (["imagery.overhead={source: tiles, url: 'http://127.0.0.1/{z}/{x}/{y}?api_key=hush'}"], "key_env"),
        (["imagery.overhead={source: tiles, url: 'http://127.0.0.1/{z}/{x}'}"], "`url` takes"),
        (["sampling.roads_only=true"], "nothing to draw"),
        (["extracts=[]", "places=[Paris]", "imagery.overhead_by_place={Pariss: drawn}"], "did you mean 'Paris'"),
        (["shard=0/4"], "counts from 1"),
        (["shard=1/4"], "add --only 02"),
    ],
)
def test_a_profile_is_refused_before_any_work(studio, world, tmp_path, changes, message):
    google = [f"imagery.street={json.dumps(studio.at['google'])}", "imagery.accept_google_terms=true"]
    with pytest.raises(InputError, match=message) as refused:
        runner.check_inputs(_plan.make_plan("quickstart", "01,02", [*google, *changes], str(tmp_path)))
    assert not world.seen and "hush" not in str(refused.value)


def test_the_open_profile_needs_no_key(tmp_path, monkeypatch):
    for name in fake_imagery.ENVIRONMENT:
        monkeypatch.delenv(name, raising=False)
    plan = _plan.make_plan("open", "01,02", out=str(tmp_path))
    runner.check_inputs(plan)
    assert all(params.load(**given).imagery == plan.run.imagery for given in plan.steps.values())
    assert plan.run.imagery.overhead.licence and not plan.run.imagery.draws


@pytest.fixture
def one_kernel(monkeypatch):
    """Most of a short notebook's time goes on imports, so these runs share a kernel."""
    manager = execute._OwnKernel()
    monkeypatch.setattr(papermill, "execute_notebook", partial(papermill.execute_notebook, km=manager))
    yield
    if manager.has_kernel:
        run_sync(manager.shutdown_kernel)(now=True)


@pytest.mark.slow
def test_the_notebooks_build_photographs_in_shards_and_keep_the_key(studio, world, tmp_path, one_kernel):
    extract = Town().grid(9, 9).save(tmp_path / "Town.osm")
    imagery = {"street": studio.at["google"], "overhead": studio.at["wms"], "accept_google_terms": True}
    keys = {"extracts": [str(extract)], "sampling": {"total": 8}, "rendering": {"size": 96, "workers": 1}}
    keys |= {"imagery": imagery | {"max_dollars": 1, "export": True}}
    (tmp_path / "mine.yml").write_text(json.dumps(keys))
    world.coverage, out = 0.7, tmp_path / "out"
    for only, shard in [("01", ""), ("02", "2/2"), ("02", "")]:
        runner.run(str(tmp_path / "mine.yml"), only, [f"shard={shard}"], str(out))
        assert len(world.billed) == world.billed.total() == {"01": 0, "02": 16 if shard else 32}[only]
    assert len(m2sv.read_dataset(out / "data" / "mine" / "dataset")) == 32
    assert (out / "figures" / "mine" / "02_panoramas_by_place.csv").exists()
    assert not any(fake_imagery.KEY.encode() in each for each in contents(out).values())
