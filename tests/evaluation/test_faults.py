"""Full disks, interruptions, damaged logs and images, and a hub that is down, each against a loopback server."""

import csv
import errno
import hashlib
import io
import json
import os
import shutil
import signal
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from fake_servers import completion, failure, serving
from full_disk import files_limited_to
from m2sv_items import make_items
from PIL import Image

import mapreason
from mapreason import InputError, evaluation, m2sv, training
from mapreason._io.files import atomic_write
from mapreason._io.tables import write_csv
from mapreason.evaluation import images as _images
from mapreason.evaluation import log as _log
from mapreason.evaluation.backends import transformers


def questions(count, images=()):
    return pd.DataFrame({"id": range(count), "prompt": map(str, range(count)), "images": [images] * count})


def ask(server, requests, folder, **settings):
    model = evaluation.OpenAIModel(model="fake", base_url=server.url, attempts=1, **settings)
    return evaluation.evaluate(model, requests, folder)


@pytest.fixture
def server():
    with serving(lambda request: completion("A")) as server:
        yield server


@pytest.mark.slow
def test_a_disk_that_fills_stops_the_paying_and_the_replies_in_flight_are_kept(server, tmp_path, monkeypatch):
    write = _log.LogWriter._write

    def with_no_room_but_the_reserve(log, **options):
        if len(server.seen) >= 20 and not log._reserve.closed:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(log, **options)

    with (
        monkeypatch.context() as patch,
        pytest.raises(OSError, match=r"No space.* so far are kept.*predictions\.jsonl"),
    ):
        patch.setattr(_log.LogWriter, "_write", with_no_room_but_the_reserve)
        ask(server, questions(40), tmp_path)
    paid = len(server.seen)
    assert 20 <= paid < 20 + 8
    assert (ask(server, questions(40), tmp_path).reused.sum(), len(server.seen)) == (paid, 40)


@pytest.mark.slow
def test_a_reply_that_fits_nowhere_is_counted_and_spoils_no_other(tmp_path):
    with serving(lambda request: completion("x" * 15_000)) as server:
        with files_limited_to(100_000), pytest.raises(OSError, match="All but the last 1 of its replies are kept"):
            ask(server, questions(9), tmp_path, concurrency=1)
        assert len(server.seen) == 4
        assert [ask(server, questions(9), tmp_path).reused.sum() for _ in range(2)] == [3, 9]


def test_nothing_is_paid_for_on_a_disk_that_is_nearly_full(server, tmp_path):
    with files_limited_to(10_000), pytest.raises(OSError, match="make room"):
        ask(server, questions(3), tmp_path)
    assert not server.seen


def test_a_file_that_does_not_fit_is_named_and_the_earlier_one_stays(tmp_path):
    atomic_write(tmp_path / "kept.txt", "before")
    with files_limited_to(1000), pytest.raises(OSError, match=r"kept\.txt"):
        atomic_write(tmp_path / "kept.txt", "x" * 2000)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["before"]


@pytest.mark.slow
@pytest.mark.parametrize("presses", [1, 2])
def test_ctrl_c_sends_nothing_more_and_keeps_the_replies_in_flight(tmp_path, presses):
    heard, released = threading.Semaphore(0), threading.Event()

    def interrupt(*_):
        heard.release()
        raise KeyboardInterrupt

    def press():
        for _ in range(presses):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            heard.acquire()
            time.sleep(0.3)
        if presses == 1:
            released.set()

    together = threading.Barrier(8, lambda: threading.Thread(target=press).start(), timeout=30)

    def respond(request):
        if request.prompt != "0" and not released.is_set():
            together.wait()
            released.wait(30)
        return completion("A")

    before, threads = signal.signal(signal.SIGINT, interrupt), set(threading.enumerate())
    with serving(respond) as server:
        try:
            with pytest.raises(KeyboardInterrupt):
                ask(server, questions(20), tmp_path)
        finally:
            signal.signal(signal.SIGINT, before)
            released.set()
        for worker in set(threading.enumerate()) - threads:
            if worker.name.startswith("ThreadPoolExecutor"):
                worker.join()
        assert len(server.seen) == 9
        assert ask(server, questions(20), tmp_path).reused.sum() == 9


@pytest.mark.slow
def test_lines_that_are_no_rows_and_a_damaged_manifest_cost_no_reply(server, tmp_path):
    ask(server, questions(3), tmp_path)
    (log,) = tmp_path.glob("*/predictions.jsonl")
    first, *others = log.read_bytes().splitlines()
    unlike = [json.dumps(json.loads(first) | change).encode() for change in ({"raw": 1}, {"status": []}, {"key": {}})]
    junk = [b"42", b"null", b"{}", b'["id"]', b'"key"', b"\0" * 9, b"\xff\xfe{", b"[" * 5000, *unlike]
    log.write_bytes(b"\n".join([*junk, first, *junk, *others]))
    for damaged in (b"", b"[]", b'{"format_ver', b"\xff"):
        log.with_name("manifest.json").write_bytes(damaged)
        assert list(mapreason.read_predictions(log.parent).raw) == ["A"] * 3
        assert ask(server, questions(2), tmp_path).reused.all() and ask(server, questions(3), tmp_path).reused.all()
        assert json.loads(log.with_name("manifest.json").read_text())["items"] == 3
    assert len(server.seen) == 3


def test_odd_counts_and_half_characters_from_a_server_spoil_no_log(tmp_path):
    odd = completion("A") | {"usage": {"prompt_tokens": "12", "completion_tokens": {"text": 1}}}
    with serving(lambda request: odd if request.prompt == "0" else failure(400, "cut \ud83d")) as server:
        replies = ask(server, questions(2), tmp_path, input_price=1, output_price=1)
    assert (replies.raw[0], replies.input_tokens[0], replies.error[1]) == ("A", 12, "HTTP 400: cut ?")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["jpg", "png", "webp", "gif"])
def test_an_image_that_is_cut_short_or_garbled_is_refused_by_name_before_any_request(server, tmp_path, kind):
    Image.effect_noise((64, 64), 60).save(path := tmp_path / f"view.{kind}")
    whole, requests = path.read_bytes(), pd.concat([questions(1), questions(2, [path])[1:]])
    for damaged in (b"", whole[:20], whole[: len(whole) // 2], whole[:3] + bytes(400) + whole[-2:]):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=rf"view\.{kind}: not a readable image"):
            ask(server, requests, tmp_path)
    assert not server.seen
    path.write_bytes(whole + b"what a camera adds")
    assert list(ask(server, requests, tmp_path).raw) == ["A", "A"]


def test_a_tile_that_many_requests_share_is_hashed_and_checked_once(tmp_path, monkeypatch):
    Image.new("RGB", (8, 8)).save(tile := tmp_path / "tile.png")
    opened, open_file = [], Path.open
    monkeypatch.setattr(Path, "open", lambda path, *a, **k: opened.append(path) or open_file(path, *a, **k))
    evaluation.evaluate(evaluation.ConstantModel(), questions(50, [tile, str(tile)] * 10), tmp_path)
    assert opened.count(tile) == 2
    assert _images.image_digests([tile]) == {tile: hashlib.sha256(tile.read_bytes()).hexdigest()[:16]}


@pytest.mark.slow
def test_a_gap_in_an_optional_column_is_the_same_request_as_no_column(server, tmp_path):
    plain, instructed = questions(2)[:1], questions(2)[1:].assign(system="Be brief.", options=[["A"]])
    ask(server, plain, tmp_path)
    assert list(ask(server, pd.concat([plain, instructed]), tmp_path).reused) == [True, False]
    assert server.seen[1].body["messages"][0] == {"role": "system", "content": "Be brief."}
    assert not ask(server, instructed.assign(system="Be slow."), tmp_path).reused[0]
    for bad, message in [(plain.assign(prompt=None), "0 has no prompt"), (plain.drop(columns="images"), "images")]:
        with pytest.raises(InputError, match=message):
            ask(server, bad, tmp_path)


def test_no_items_give_no_rows_and_no_files(tmp_path):
    scores = m2sv.evaluate(evaluation.RandomModel(), make_items(tmp_path, "A")[:0], tmp_path / "run")
    assert scores.empty and not (tmp_path / "run").exists()
    m2sv.save_scores(m2sv.combine([scores]), tmp_path, "zero_shot")
    assert evaluation.leaderboard(m2sv.read_scores(tmp_path)).empty


@pytest.mark.slow
def test_replies_and_names_stay_text_from_an_awkward_folder_to_a_spreadsheet(tmp_path):
    texts = ["=1+1", " =1+1", "\n=1+1", "a\r=1+1", 'a",=1+1', "@A1", "$x^$ <script>", "+cmd"]
    folder = tmp_path / "Études [1] *? {x}"
    items = make_items(folder, "A" * len(texts))
    (folder / "prompt.txt").write_text("{question}")
    with serving(lambda request: completion(texts[int(request.prompt[4:])])) as server:
        for name in ("../../first", '=HYPERLINK("x") $'):
            model = evaluation.OpenAIModel(name=name, model="fake", base_url=server.url)
            m2sv.save_scores(m2sv.evaluate(model, items, folder, folder / "prompt.txt"), folder, "zero_shot")
    scores = m2sv.read_scores(folder)
    assert list(scores.raw) == texts and scores.reused.all() and list(tmp_path.iterdir()) == [folder]
    written = [text.replace("\r", "\n") for text in texts]
    write_csv(scores[["run", "raw"]], folder / "out.csv")
    _, *rows = csv.reader(io.StringIO((folder / "out.csv").read_bytes().decode(), newline=""))
    assert [[cell.removeprefix("'") for cell in row] for row in rows] == [[name, text] for text in written]
    assert not [cell for row in rows for cell in row if cell.strip()[0] in "=+@"]


@pytest.mark.parametrize(
    ("name", "read", "megabytes"),
    [("big.jsonl", m2sv.read_blueprint, 1000), ("big.csv", mapreason.read_predictions, 200)],
)
def test_a_file_past_its_limit_is_refused_unread(tmp_path, name, read, megabytes):
    with (tmp_path / name).open("wb") as sparse:
        sparse.truncate((megabytes + 1) * 10**6)
    with pytest.raises(InputError, match=f"{name}: .* {megabytes:,} MB at most"):
        read(tmp_path / name)


def test_a_blueprint_of_too_many_rows_is_refused_before_any_is_parsed(tmp_path):
    (tmp_path / "long.jsonl").write_text("x\n" * 1_000_001)
    with pytest.raises(InputError, match=r"long\.jsonl: a blueprint may have 1,000,000 rows at most"):
        m2sv.read_blueprint(tmp_path / "long.jsonl")


COMMIT, MODEL_FILES = "c" * 40, {"config.json": b"{}", "model.safetensors": bytes(3_000_000)}
OUTAGES = {
    "a server fault": lambda: (503, {"error": "down"}),
    "a sign-in page": lambda: (200, b"<html>Sign in</html>", {"Content-Type": "text/html"}),
    "no answer": lambda: time.sleep(1) or (503, {}),
}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A hub with one model, and an empty cache. Its `outage` answers in its place."""

    def respond(request):
        path = request.path.partition("?")[0]
        if hub.outage:
            return hub.outage()
        commit = next((each for each in hub.commits if each in path), list(hub.commits)[-1])
        files = hub.commits[commit]
        blobs = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
        if "/resolve/" in path:
            name = path.rpartition("/")[2]
            return 200, files[name], {"X-Repo-Commit": commit, "ETag": f'"{blobs[name]}"'}
        if "/tree/" in path:
            return [{"type": "file", "path": name, "size": len(x), "oid": blobs[name]} for name, x in files.items()]
        return {"id": "some/model", "sha": commit, "siblings": [{"rfilename": x, "blobId": blobs[x]} for x in files]}

    model = evaluation.TransformersModel(model="some/model")
    hub = SimpleNamespace(
        outage=None, model=model, commits={COMMIT: MODEL_FILES}, cache=tmp_path / "models--some--model"
    )
    with serving(respond) as server:
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        settings = {"ENDPOINT": server.url, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_ETAG_TIMEOUT": 30}
        settings |= {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_TELEMETRY": True}
        for name, value in (settings | {"HF_HUB_DISABLE_IMPLICIT_TOKEN": True}).items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        yield hub


@pytest.mark.slow
@pytest.mark.parametrize("outage", OUTAGES)
def test_while_the_hub_is_down_a_model_is_refused_by_name_unless_it_is_cached(hub, outage, monkeypatch):
    @contextmanager
    def down():
        with monkeypatch.context() as patch:
            patch.setattr(hub, "outage", OUTAGES[outage])
            patch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 0.1)
            yield

    with down(), pytest.raises(InputError, match="'some/model' is not a folder and could not be downloaded"):
        hub.model.check()
    hub.model.check()
    with down(), pytest.raises(InputError, match="could not be downloaded"):
        hub.model.identity()  # Only its config.json is there.
    identity = hub.model.identity()
    with down():
        assert hub.model.identity() == identity and identity["weights"] == f"some/model@{COMMIT}"


def test_a_download_moves_one_bar_and_says_when_the_disk_is_full(hub, monkeypatch, capsys):
    with files_limited_to(1_000_000), pytest.raises(InputError, match="make room for it, or set HF_HOME"):
        hub.model.identity()
    bar = transformers.tqdm(file=io.StringIO())
    monkeypatch.setattr(transformers, "progress", lambda **_: bar)
    capsys.readouterr()
    hub.model.identity()
    assert (bar.n, bar.total, capsys.readouterr().err) == (3, 3, "")


@pytest.mark.slow
def test_a_commit_that_leaves_the_model_files_alone_keeps_the_identity(hub):
    from huggingface_hub import scan_cache_dir, snapshot_download

    def commit(letter, **changed):
        hub.commits[letter * 40] = MODEL_FILES | {name.replace("_", "."): text for name, text in changed.items()}

    assert "@" not in hub.model.identity(download=False)["weights"] and not hub.cache.exists()
    snapshot_download("some/model")
    commit("a", README_md=b"two", LICENSE_txt=b"free")
    assert hub.model.identity()["weights"] == hub.model.identity(download=False)["weights"] == f"some/model@{COMMIT}"
    assert transformers.weights_version(transformers.weights_folder("some/model")) == f"some/model@{COMMIT}"
    assert not list(hub.cache.glob(".mapreason"))
    assert hub.model.model_copy(update={"revision": "a" * 40}).identity()["weights"] == f"some/model@{'a' * 40}"
    for letter, changed in [("e", "model_safetensors"), ("f", "config_json"), ("b", "template_jinja")]:
        commit(letter, **{changed: b"[]"})
        assert hub.model.identity()["weights"] == f"some/model@{letter * 40}"
    assert not scan_cache_dir(hub.cache.parent).warnings


@pytest.mark.slow
@pytest.mark.parametrize(("changed", "reused"), [("README.md", True), ("model.safetensors", False)])
def test_replies_follow_the_weights_to_a_machine_that_has_only_a_later_commit(hub, monkeypatch, changed, reused):
    monkeypatch.setattr(evaluation.TransformersModel, "open", lambda _: evaluation.ConstantModel().open())
    logs = hub.cache.with_name("logs")
    evaluation.evaluate(hub.model, questions(2), logs)
    shutil.rmtree(hub.cache)
    hub.commits["d" * 40] = MODEL_FILES | {changed: b"new"}
    assert not evaluation.evaluate(hub.model.model_copy(update={"seed": 1}), questions(2), logs).reused.any()
    assert list(evaluation.evaluate(hub.model, questions(2), logs).reused) == [reused] * 2


@pytest.mark.slow
@pytest.mark.parametrize(("changed", "reused"), [("README.md", True), ("model.safetensors", False)])
def test_training_follows_the_weights_to_a_machine_that_has_only_a_later_commit(hub, monkeypatch, changed, reused):
    def folder_of_the_run():
        rows = pd.DataFrame({"id": ["a"], "prompt": "?", "images": [[]], "completion": "A"})
        hub.model.identity()
        with pytest.raises(InterruptedError) as launched:
            training.sft(hub.model, rows, rows[:0], training.Sft(), hub.cache.with_name("training"))
        return launched.value.args[0].folder

    def launch(job):
        raise InterruptedError(job)

    monkeypatch.setattr("mapreason.training.runs.launch", launch)
    monkeypatch.setattr("mapreason.training.machine._parameters", lambda model: 1)
    first = folder_of_the_run()
    shutil.rmtree(hub.cache)
    hub.commits["d" * 40] = MODEL_FILES | {changed: b"new"}
    assert (folder_of_the_run() == first) == reused


def test_changed_weights_are_new_work_even_in_a_folder_called_snapshots(tmp_path):
    (folder := tmp_path / "snapshots" / "mine").mkdir(parents=True)
    model, seen = evaluation.TransformersModel(model=str(folder)), set()
    for content in ("one", "two"):
        (folder / "model.safetensors").write_text(content)
        seen.add(model.identity()["weights"])
    assert len(seen) == 2
