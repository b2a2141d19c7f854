"""The one cheap request that proves each hosted model before money is spent."""

import json
import shutil
from datetime import timedelta
from pathlib import Path

import pandas as pd
import pytest
import stored_run
from fake_servers import completion, failure, serving

import mapreason
from mapreason import InputError, evaluation
from mapreason.evaluation import prove

KEY = "sk-test-0123456789abcdef"
ANSWERS = {
    "retired": failure(404, "No such model", code="model_not_found"),
    "bad-key": failure(401, f"Incorrect API key provided: {KEY}"),
    "bad-setting": failure(400, "Unknown name top_k"),
    "down": failure(503, "Overloaded"),
    "bad-parser": completion("", reasoning="OK"),
    "thinker": completion(None, finish="length"),
    "rerouted": completion("OK") | {"model": "its-successor"},
}


@pytest.fixture
def server():
    with serving(lambda request: server.answers.get(request.body["model"], completion("OK"))) as server:
        server.answers = dict(ANSWERS)
        server.model = lambda model, **settings: evaluation.OpenAIModel(model=model, base_url=server.url, **settings)
        yield server


def asked(server):
    """The models that were asked since the last look."""
    names = sorted(request.body["model"] for request in server.seen)
    server.seen.clear()
    return names


def test_each_distinct_hosted_model_gets_one_request_with_its_own_settings(server, tmp_path):
    settings = {"max_tokens": 900, "temperature": 0.5, "extra_body": {"seed": 1}, "input_price": 1, "output_price": 10}
    model, judge = server.model("thinker", **settings), server.model("judge")
    twin, local = model.model_copy(update={"name": "twin", "limit": 3}), evaluation.TransformersModel(model="no/such")
    prove([model, twin, judge, local, evaluation.RandomModel()], tmp_path, text_only=[judge])
    bodies = {request.body["model"]: request.body for request in server.seen}
    assert asked(server) == ["judge", "thinker"]
    assert [bodies["thinker"][name] for name in ("max_completion_tokens", "temperature", "seed")] == [900, 0.5, 1]
    assert [len(bodies[name]["messages"][0]["content"]) for name in ("thinker", "judge")] == [2, 1]
    (log,) = tmp_path.iterdir()
    rows = {row["model"]: row for row in map(json.loads, log.read_text().splitlines())}
    assert (rows["thinker"]["body"], rows["thinker"]["dollars"]) == (ANSWERS["thinker"], 0.002)
    with pytest.raises(InputError):
        mapreason.read_predictions(log)


@pytest.mark.slow
def test_every_model_that_fails_is_named_with_its_cause(server, tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_KEY", KEY)
    models = [server.model(name, api_key_env="TEST_KEY") for name in ["fine", *list(ANSWERS)[:5]]]
    models += [server.model("keyless", api_key_env="UNSET_KEY"), server.model("many", extra_body={"n": 5})]
    with pytest.raises(InputError, match=r"^7 hosted") as raised:
        prove(models, tmp_path)
    causes = ["No such model", "[key]", "top_k", "Overloaded", "reasoning parser", "UNSET_KEY", "extra_body.n"]
    for model, cause, line in zip(models[1:], causes, str(raised.value).splitlines()[1:], strict=True):
        assert model.model in line and cause in line
    assert KEY not in str(raised.value) + (tmp_path / "proofs.jsonl").read_text()
    with pytest.raises(InputError, match="No such model"):
        prove(models[:2], tmp_path)


def test_a_name_that_now_leads_to_another_model_is_pointed_out(server, tmp_path):
    with pytest.warns(UserWarning, match="asked for rerouted, and says that its-successor replied"):
        prove([server.model("rerouted")], tmp_path)


def test_a_proof_lasts_a_day_but_imagery_needs_a_fresh_one(server, tmp_path, monkeypatch):
    for buying_imagery, expected in [(False, ["fine"]), (False, []), (True, ["fine"])]:
        prove([server.model("fine")], tmp_path, buying_imagery)
        assert asked(server) == expected
    monkeypatch.setattr("mapreason.evaluation.preflight.PROOF_LASTS", timedelta(0))
    prove([server.model("fine")], tmp_path)
    assert asked(server) == ["fine"]


def test_a_run_of_the_first_release_needs_no_request_and_takes_a_new_model_beside_a_retired_one(server, tmp_path):
    run = stored_run.unpack(Path(__file__).parents[1] / "stored" / "run-1", tmp_path / "Études [1]")
    models, server.answers["stand-in"] = stored_run.profile(run).models, ANSWERS["retired"]
    shutil.rmtree(run / "predictions")  # The probes' replies, one folder deeper, show as much.
    with stored_run.through(server):
        prove(models, run)
        assert not server.seen and not (run / "proofs.jsonl").exists()
        prove([*models, server.model("new")], run)
        assert asked(server) == ["new"]
        with pytest.raises(InputError, match=r"stand-in .*No such model"):
            prove(models, run, buying_imagery=True)


def test_a_judge_with_verdicts_is_proven_again_before_a_new_model_is_paid(server, tmp_path):
    judge = server.model("judge")
    evaluation.evaluate(judge, pd.DataFrame({"id": [1], "prompt": "Right?", "images": [[]]}), tmp_path / "verdicts")
    server.answers["judge"] = ANSWERS["retired"]
    prove([], tmp_path, text_only=[judge])
    assert asked(server) == ["judge"]
    with pytest.raises(InputError, match=r"judge .*No such model"):
        prove([server.model("new")], tmp_path, text_only=[judge])
