"""`batch: true`, against a loopback stand-in for OpenAI's files and batches."""

import json
import re
from contextlib import contextmanager

import pandas as pd
import pytest
from fake_servers import completion, failure, serving

from mapreason import InputError, evaluation
from mapreason.evaluation import batches
from mapreason.evaluation.backends import openai

pytestmark = pytest.mark.filterwarnings(r"ignore:m\W")
PRICES = {"input_price": 500, "output_price": 5000}  # The fake's usual reply costs $1.


class Provider:
    """A job runs for one look. `fates` says what becomes of a prompt, once: "error" or "expired"."""

    def __init__(self):
        self.files, self.jobs, self.fates, self.before = {}, [], {}, lambda request: None

    def __call__(self, request):
        if (early := self.before(request)) is not None:
            return early
        kind, name = [*request.path.partition("?")[0].split("/")[1:], ""][:2]
        if kind == "files":
            return self.files[name] if name else self._keep(re.findall(rb'(?m)^\{"custom_id.*', request.sent))
        if request.method == "POST":
            return self.start(request.body["input_file_id"])
        return self._finish(self.jobs[int(name)]) if name else {"object": "list", "data": self.jobs, "has_more": False}

    def start(self, file):
        self.jobs.append({"id": str(len(self.jobs)), "input_file_id": file, "status": "validating"})
        return self.jobs[-1]

    def _keep(self, lines):
        self.files[name := f"file-{len(self.files)}"] = b"\n".join(lines)
        return {"id": name}

    def _finish(self, job):
        if job["status"] == "in_progress":
            done, failed, job["status"] = [], [], "completed"
            for row in map(json.loads, reversed(self.files[job["input_file_id"]].splitlines())):
                prompt, line = row["body"]["messages"][-1]["content"][-1]["text"], {"custom_id": row["custom_id"]}
                if (fate := self.fates.pop(prompt, "")) == "expired":
                    job["status"] = "expired"
                    failed.append(line | {"response": None, "error": {"code": "batch_expired", "message": "Too late"}})
                elif fate:
                    failed.append(line | {"response": {"status_code": 500, "body": failure(500, "Oops")[1]}})
                else:
                    done.append(line | {"response": {"status_code": 200, "body": completion(f"To {prompt}")}})
            for key, rows in {"output_file_id": done, "error_file_id": failed}.items():
                job[key] = self._keep([json.dumps(row).encode() for row in rows])["id"] if rows else None
        job["status"] = job["status"].replace("validating", "in_progress")
        return job


@contextmanager
def provided(folder):
    provider = Provider()
    with serving(provider) as server:

        def ask(count=4, **settings):
            model = evaluation.OpenAIModel(
                model="m", base_url=server.url, attempts=1, **{"batch": True} | PRICES | settings
            )
            requests = pd.DataFrame({"id": range(count), "prompt": map(str, range(count)), "images": [[]] * count})
            return evaluation.solve(model, requests, folder)

        yield provider, ask


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(batches, "FIRST_WAIT_S", 0.001)


def test_replies_cost_half_and_failed_or_expired_rows_are_sent_again(tmp_path):
    with provided(tmp_path) as (provider, ask):
        provider.fates = {"1": "error", "2": "expired"}
        first, second, direct = ask(), ask(), ask(batch=False)
    assert list(first.status) == ["complete", "error", "error", "complete"] and "batch_expired" in first.error[2]
    assert list(second.raw) == [f"To {number}" for number in range(4)] and second.dollars.sum() == 2
    assert [len(provider.files[job["input_file_id"]].splitlines()) for job in provider.jobs] == [4, 2]
    assert direct.reused.all() and direct.dollars.sum() == 2 and not any(tmp_path.glob("batches/*/*.json"))


@pytest.mark.parametrize("later", [{}, {"name": "renamed"}, {"batch": False}])
def test_a_run_that_is_stopped_while_it_waits_fetches_the_same_job(tmp_path, monkeypatch, later):
    def stopped(seconds):
        raise KeyboardInterrupt

    with provided(tmp_path) as (provider, ask):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(batches.time, "sleep", stopped)
            ask()
        assert set(ask(**later).status) == {"complete"} and len(provider.jobs) == 1


def test_a_job_whose_id_never_arrived_is_found_and_one_that_was_refused_is_started_anew(tmp_path):
    with provided(tmp_path) as (provider, ask):
        provider.before = lambda request: failure(400, "Over the queue's limit") if request.body else None
        with pytest.raises(InputError, match=r"starting a batch job failed.*queue's limit"):
            ask()
        provider.before = lambda r: provider.start(r.body["input_file_id"]) and failure(504, "Gone") if r.body else None
        with pytest.raises(InputError, match="Run again to go on"):
            ask()
        provider.before = lambda request: None
        assert set(ask().status) == {"complete"} and len(provider.jobs) == 1


def test_files_keep_to_the_providers_limit_and_jobs_to_the_cap(tmp_path, monkeypatch):
    monkeypatch.setattr(openai, "MAX_REQUESTS", 3)
    with provided(tmp_path) as (provider, ask):
        assert set(ask(7).status) == {"complete"} and len(provider.jobs) == 3
        capped = ask(20, max_dollars=6, max_tokens=100)
    assert capped.dollars.sum() == 6 - 3.5 and "max_dollars" in capped.error.iloc[-1]


def test_a_job_too_large_for_the_queue_is_sent_as_smaller_ones_in_turn(tmp_path):
    def queue_of_8(request):
        waiting = [job for job in provider.jobs if job["status"] in ("validating", "in_progress")]
        if sum(len(provider.files[job["input_file_id"]].splitlines()) for job in waiting) > 8:
            fault = {"code": "token_limit_exceeded", "message": "Enqueued token limit reached"}
            waiting[-1] |= {"status": "failed", "errors": {"data": [fault]}}

    with provided(tmp_path) as (provider, ask):
        provider.before = queue_of_8
        replies = ask(20)
    assert [job["status"] for job in provider.jobs] == ["failed"] * 2 + ["completed"] * 4
    assert replies.dollars.sum() == 10 and "smaller batch jobs" in replies.note[0]


def test_each_round_of_a_solver_is_one_job(tmp_path):
    with provided(tmp_path) as (provider, ask):
        replies = ask(solver={"name": "vote", "samples": 3})
    assert len(provider.jobs) == 1 and list(replies.dollars) == [1.5] * 4
