"""What an OpenAI-compatible server's response means: its status, whether it is billed, and whether to ask again."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

from ..request import IN_REASONING, NO_TOOLS, BilledReply, Reply, Request, Status

OPENAI_URL = "https://api.openai.com/v1"
MAX_ERROR_CHARACTERS = 300
_REASONS: dict[Status, str] = {
    "complete": "stop end_turn stop_sequence eos eos_token complete completed",
    "truncated": "length max_tokens max_output_tokens model_length model_context_window_exceeded token_limit",
    "refused": "content_filter content_filtered safety image_safety recitation blocklist prohibited_content spii "
    "refusal sensitive guardrail_intervened error_toxic",
    "error": "error abort aborted cancelled canceled timeout network_error insufficient_system_resource "
    "function_call_filter malformed_function_call unexpected_tool_call too_many_tool_calls",
}
FINISHES = {reason: status for status, reasons in _REASONS.items() for reason in reasons.split()}
# No item can succeed after one of these.
FATAL_CODES = {
    *("insufficient_quota", "credit_balance_exhausted", "Arrearage", "unsupported_parameter", "unsupported_value")
}
# Gemini and Anthropic report a bad key and an empty account as plain 400s.
FATAL_PHRASES = ("api key", "credit balance")
_BLAMES_TOOLS = re.compile(r"(?i)tool|function.call")
_STATED_WAIT = re.compile(
    r"(?i)(?:retry_?delay\W+|(?:retry|try again) (?:in|after) )(?:(\d{1,9})m(?=\d))?(\d{1,9}(?:\.\d+)?) ?(m?)s"
)


class Outcome(NamedTuple):
    """A `transient` failure is worth another attempt, after `wait_s` if the server said so. A `fatal` one ends all."""

    reply: Reply
    transient: bool = False
    fatal: bool = False
    throttled: bool = False
    wait_s: float | None = None


def read_response(
    status: int, headers: Mapping[str, str], body: Any, base_url: str, request: Request | None = None
) -> Outcome:
    """`body` is the parsed JSON, or else the text. Tool calls are a reply only to a request that offers tools."""
    answer = _fields(body)
    billed = bool(answer.get("choices") or any(_tokens(answer)))
    if status < 300 and not answer.get("error"):
        if billed or (isinstance(body, str) and body.lstrip().startswith(("{", "data:"))):
            return _read_completion(answer, body, bool(request and request.tools))
        return Outcome(Reply(status="error", error=f"the reply is not a chat completion: {short(body)}"), True)
    if status < 300:
        code = _fields(answer["error"]).get("code")
        status = code if isinstance(code, int) else 502
    outcome = _read_failure(status, body, base_url)._replace(wait_s=_stated_wait(headers, body))
    offers_tools = request and request.tools and not billed
    if offers_tools and status in (400, 404, 422, 500, 501) and _BLAMES_TOOLS.search(outcome.reply.error):
        return Outcome(Reply(status="refused", error=f"{NO_TOOLS}: {outcome.reply.error}"))
    if status == 402 and outcome.wait_s is not None:
        outcome = outcome._replace(fatal=False, transient=True)
    if billed:
        reply = _billed(answer, body, status=outcome.reply.status, error=outcome.reply.error)
        return outcome._replace(reply=reply, fatal=False)
    return outcome


def _read_failure(status: int, body: Any, base_url: str) -> Outcome:
    fault = body[0] if isinstance(body, list) and body else body
    fault = fault.get("error", fault) if isinstance(fault, dict) else fault
    fault = fault if isinstance(fault, dict) else {"message": fault}
    metadata, code = _fields(fault.get("metadata")), str(fault.get("code"))
    passed_on = f" ({short(metadata['raw'])})" if metadata.get("raw") else ""
    said = short(fault.get("message", fault))
    if isinstance(body, str) and body.lstrip().startswith("<"):
        said = short(re.sub(r"<[^<>]*>", " ", body))
    # A provider that lacks a model says so in an error of its own. Any other 404 is about the address.
    if status == 404 and (isinstance(body, str) or "message" not in fault):
        said = f"there is nothing at {base_url}/chat/completions; check `base_url`, which usually ends in /v1"
    failed = Reply(status="error", error=f"HTTP {status}: {said}{passed_on}")

    if status == 403 and (metadata.keys() & {"reasons", "flagged_input"} or "moderation" in said.lower()):
        return Outcome(Reply(status="refused", error=failed.error))
    # A router's next provider may well answer.
    if (status == 403 and metadata) or (status in (401, 404) and metadata.keys() & {"provider_name", "raw"}):
        return Outcome(failed, transient=True)
    # What is an empty account at OpenAI is DashScope's limit on tokens a minute.
    if status == 429 and code == "insufficient_quota" and base_url != OPENAI_URL and "openai.com" not in str(fault):
        return Outcome(failed, transient=True, throttled=True)
    if (
        status in (401, 402, 403, 404)
        or FATAL_CODES & {str(fault.get("type")), code}
        or (status == 400 and any(phrase in said.lower() for phrase in FATAL_PHRASES))
    ):
        return Outcome(failed, fatal=True)
    return Outcome(failed, transient=status in (408, 409, 429) or status >= 500, throttled=status == 429)


def _stated_wait(headers: Mapping[str, str], body: Any) -> float | None:
    """The longest wait in seconds that the headers or the body ask for."""
    waits = [
        60 * int(minutes or 0) + float(number) / (1000 if milli else 1)
        for minutes, number, milli in _STATED_WAIT.findall(str(body))
    ]
    for name, per_second in (("retry-after", 1), ("retry-after-ms", 1000)):
        if (given := headers.get(name, "")).replace(".", "", 1).isdecimal():
            waits.append(float(given) / per_second)
    with suppress(ValueError, OverflowError):
        waits.append(max(0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time()))
    return max(waits, default=None)


def _read_completion(answer: dict[str, Any], body: Any, has_tools: bool) -> Outcome:
    def failed(error: str, lasting: bool = False) -> Outcome:
        return Outcome(_billed(answer, body, status="error", error=error, lasting=lasting), transient=not lasting)

    choice = _choice(answer)
    message, reason = _fields(choice.get("message")), choice.get("finish_reason")
    status = _finish(reason)
    if status == "complete":  # A router may say "stop" for a reason of the provider's that it does not know.
        status = _finish(choice.get("native_finish_reason")) or status
    text, reasoning, refusal = _texts(message)

    if status == "error" or choice.get("error"):
        return failed(f"the provider failed part of the way through the reply (finish_reason {short(reason)})")
    if refusal or status in ("truncated", "refused"):
        return Outcome(_billed(answer, body, status="refused" if refusal else status))
    if not message:
        return failed("the reply has no message")
    if has_tools and (calls := _calls(message)):
        return Outcome(_billed(answer, body, tool_calls=calls))
    if (message.get("tool_calls") or message.get("function_call")) and not (status and text.strip()):
        return failed("the reply is made of tool calls, which cannot be scored; turn the server's tools off", True)
    if not reason:
        return failed("the reply has no finish_reason, so it may have been cut off")
    if not status:
        return failed(f"the finish_reason '{short(reason)}' is unknown, so the reply may not be whole", True)
    if not text.strip() and reasoning.strip():
        return failed(IN_REASONING, lasting=True)
    if not text.strip() and not _tokens(answer)[1]:
        return failed("the reply is empty, and no output was counted")
    return Outcome(_billed(answer, body))


def _calls(message: dict[str, Any]) -> list[dict[str, Any]]:
    calls, given = [], message.get("tool_calls")
    for place, call in enumerate(map(_fields, given if isinstance(given, list) else ())):
        name, arguments = (_fields(call.get("function")).get(each) for each in ("name", "arguments"))
        rest = {key: value for key, value in call.items() if key not in ("function", "type", "index")}
        text = _text(arguments) if isinstance(arguments, str) else json.dumps(arguments)
        calls.append(rest | {"id": _text(call.get("id")) or f"call_{place}", "name": _text(name), "arguments": text})
    return calls


def _billed(answer: dict[str, Any], body: Any, **how: Any) -> BilledReply:
    text, reasoning, refusal = _texts(_fields(_choice(answer).get("message")))
    input_tokens, output_tokens = _tokens(answer)
    return BilledReply(
        text or refusal,
        reasoning=reasoning,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        served_model=short(answer.get("model") or ""),
        body=body,
        **how,
    )


def _fields(given: Any) -> dict[str, Any]:
    return given if isinstance(given, dict) else {}


def _choice(answer: dict[str, Any]) -> dict[str, Any]:
    choices = answer.get("choices")
    return _fields(choices[0]) if isinstance(choices, list) and choices else {}


def _finish(reason: Any) -> Status | None:
    # Gemini writes "content_filter: SAFETY".
    return FINISHES.get(str(reason).partition(":")[0].strip().lower())


def _tokens(answer: dict[str, Any]) -> tuple[int | None, int | None]:
    usage = _fields(answer.get("usage"))
    input_tokens, output_tokens, total = (
        _count(usage.get(f"{kind}_tokens", usage.get(f"{other}_tokens")))
        for kind, other in (("prompt", "input"), ("completion", "output"), ("total", "total"))
    )
    if not input_tokens:  # No request is free, so these zeros are placeholders.
        return None, output_tokens or None
    # Hidden reasoning is billed as output, but some servers count it only in the total.
    return input_tokens, max(output_tokens or 0, total - input_tokens) if total else output_tokens


def _count(given: Any) -> int | None:
    """Anything but a count would be logged with a paid reply, and then fail each attempt to price it."""
    try:
        return int(given) if 0 <= int(given) < 1 << 53 else None
    except (TypeError, ValueError, OverflowError):
        return None


def _texts(message: dict[str, Any]) -> tuple[str, str, str]:
    """A message's answer, reasoning and refusal, each of which may be a field or a part of the content."""
    content = message.get("content")
    parts: dict[str, list[Any]] = {"text": [], "thinking": [], "refusal": [message.get("refusal")]}
    parts["thinking"].append(message.get("reasoning") or message.get("reasoning_content"))
    for part in content if isinstance(content, list) else [content]:
        kind = str(_fields(part).get("type")).replace("reasoning", "thinking")
        parts[kind if kind in parts else "text"].append(part)
    return _text(parts["text"]), _text(parts["thinking"]), _text(parts["refusal"])


def _text(given: Any) -> str:
    if isinstance(given, list):
        return "\n".join(filter(None, map(_text, given)))
    if isinstance(given, dict):
        return _text([given.get(name) for name in ("text", "thinking", "reasoning", "refusal")])
    # A reply cut inside an emoji ends in half a character, which no table can store.
    return "" if given is None or isinstance(given, bool) else str(given).encode(errors="replace").decode()


def short(said: object) -> str:
    return _text(" ".join(str(said).split())[:MAX_ERROR_CHARACTERS])
