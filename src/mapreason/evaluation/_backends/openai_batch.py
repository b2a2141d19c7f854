"""OpenAI's batch API: a file of chat requests, answered within a day at half the price."""

import json
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO, TYPE_CHECKING, Any

import openai

from ..._core.errors import InputError
from .._batches import NotStartedError, QueueFullError
from .._exchange import Reply, Request
from .openai_replies import read_response, short

if TYPE_CHECKING:
    from .openai_backend import OpenAIBackend

MAX_REQUESTS, MAX_BYTES = 50_000, 190_000_000
ENDPOINT = "/v1/chat/completions"
ENDED = ("completed", "failed", "expired", "cancelled")
_QUEUE_FULL = re.compile(r"(?i)(token|request)_limit_exceeded|enqueued")


class OpenAIBatches:
    def __init__(self, chat: "OpenAIBackend", client: openai.OpenAI) -> None:
        self._chat, self._client = chat, client

    def upload(self, requests: Mapping[str, Request]) -> Iterator[tuple[str, list[str]]]:
        keys: list[str] = []
        with tempfile.TemporaryFile() as file:
            for key, request in requests.items():
                row = {"custom_id": key, "method": "POST", "url": ENDPOINT, "body": self._chat.body(request)}
                line = f"{json.dumps(row)}\n".encode()
                if keys and (len(keys) == MAX_REQUESTS or file.tell() + len(line) > MAX_BYTES):
                    yield self._send(file), keys
                    keys = []
                file.write(line)
                keys.append(key)
            if keys:
                yield self._send(file), keys

    def submit(self, file: str, maybe_again: bool) -> str:
        with self._naming("starting a batch job"):
            for job in self._client.batches.list(limit=100) if maybe_again else ():
                if job.input_file_id == file:
                    return job.id
        # A request that got no answer may still have started a job, so the client must not repeat it.
        batches: Any = self._client.with_options(max_retries=0).batches
        with self._naming("starting a batch job", refusal=NotStartedError):
            return batches.create(input_file_id=file, endpoint=ENDPOINT, completion_window="24h").id

    def collect(self, job: str, requests: Mapping[str, Request]) -> dict[str, Reply] | None:
        with self._naming(f"fetching the batch job {job}"):
            state = self._client.batches.retrieve(job)
            if state.status not in ENDED:
                return None
            files = filter(None, [state.error_file_id, state.output_file_id])
            lines = [line for each in files for line in self._client.files.content(each).content.splitlines()]
        causes = "".join(f": {each.message}" for each in ((state.errors and state.errors.data) or [])[:1])
        absent = short(self._chat.without_key(f"the batch job is {state.status}, with no reply to this{causes}", False))
        if not lines and _QUEUE_FULL.search(str(state.errors)):
            raise QueueFullError(f"{self._chat.settings.describe()['run']}: the provider's batch queue is full.")
        replies = dict.fromkeys(requests, Reply(status="error", error=absent))
        for line in lines:
            with suppress(ValueError, LookupError, TypeError, AttributeError):
                row = self._chat.without_key(json.loads(line), True)
                replies[row["custom_id"]] = self._reply(row, requests[row["custom_id"]])
        return replies

    def _reply(self, row: dict[str, Any], request: Request) -> Reply:
        if not (response := row.get("response")):
            return Reply(status="error", error=short(f"{row['error'].get('code')}: {row['error'].get('message')}"))
        url = self._chat.settings.base_url
        return read_response(response["status_code"], {}, response["body"], url, request).reply

    def _send(self, file: IO[bytes]) -> str:
        """Upload the file, and empty it."""
        file.seek(0)
        with self._naming("uploading a batch"):
            sent = self._client.files.create(file=("requests.jsonl", file.read()), purpose="batch")
        file.seek(0)
        file.truncate()
        return sent.id

    @contextmanager
    def _naming(self, step: str, refusal: Callable[[str], InputError] = InputError) -> Iterator[None]:
        try:
            yield
        except openai.APIError as error:
            kind = refusal if isinstance(error, openai.APIStatusError) and error.status_code < 500 else InputError
            if kind is NotStartedError and _QUEUE_FULL.search(error.message):
                kind = QueueFullError
            said, name = short(self._chat.without_key(error.message, False)), self._chat.settings.describe()["run"]
            raise kind(f"{name}: {step} failed: {said.rstrip('.')}. Run again to go on.") from None
