"""Items a second through `mapreason.evaluate`, against a loopback server that takes a fixed time for each request.

Last, a whole process of ours and one of inspect_ai, imports and scoring included, are given the same requests.
"""

import argparse
import asyncio
import io
import json
import multiprocessing
import os
import resource
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import mapreason
from mapreason import evaluation

ROUNDS = 3
TEXT = "word " * 400 + r"\boxed{A}"
REPLY = json.dumps(
    {
        "id": "reply",
        "model": "stand-in",
        "choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": TEXT}}],
        "usage": {"prompt_tokens": 1200, "completion_tokens": 405, "total_tokens": 1605},
    }
).encode()

# Each program is given the server's address and the requests in flight, and fails unless every item is scored right.
OURS = """
import sys
import pandas as pd
import mapreason
from mapreason.evaluation import OpenAIModel

task = mapreason.Task("arrows", pd.read_json("items.json", dtype=False), prompt="{question}")
model = OpenAIModel(model="stand-in", base_url=sys.argv[1], concurrency=int(sys.argv[2]))
assert mapreason.evaluate(model, task, "run")["correct"].sum() == len(task.items)
"""
THEIRS = """
import json, sys
import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageUser, ContentImage, ContentText
from inspect_ai.scorer import pattern

samples = []
for item in json.load(open("items.json")):
    content = [*(ContentImage(image=path) for path in item["images"]), ContentText(text=item["question"])]
    samples.append(Sample([ChatMessageUser(content=content)], target=item["answer"], id=item["id"]))
task = inspect_ai.Task(samples, scorer=pattern("boxed{(.)}"))
(log,) = inspect_ai.eval(
    task, "openai-api/local/stand-in", sys.argv[1], max_connections=int(sys.argv[2]), log_dir="logs", display="none"
)
assert log.results.completed_samples == len(samples) and log.results.scores[0].metrics["accuracy"].value == 1
"""


def serve(listener, delay_s):
    """As little HTTP as will do, so that the server leaves the cores to the client."""

    async def converse(reader, writer):
        try:
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                await reader.readexactly(int(head.split(b"content-length:")[1].split()[0]))
                await asyncio.sleep(delay_s)
                writer.write(
                    b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s"
                    % (len(REPLY), REPLY)
                )
        except asyncio.IncompleteReadError:
            writer.close()

    async def main():
        await (await asyncio.start_server(converse, sock=listener, limit=1 << 20)).serve_forever()

    asyncio.run(main())


def make_items(folder, count):
    """Two files of its own for each item, about as large as a rendered 640 px JPEG."""
    noise = np.random.default_rng(0).integers(0, 255, (56, 56, 3), dtype=np.uint8)
    encoded = io.BytesIO()
    Image.fromarray(noise).resize((640, 640)).save(encoded, "JPEG", quality=70)
    images = [[str(folder / f"{number}-{kind}.jpg") for kind in ("map", "view")] for number in range(count)]
    for path in (Path(path) for pair in images for path in pair):
        path.write_bytes(encoded.getvalue() + path.name.encode())
    items = pd.DataFrame({"id": map(str, range(count)), "question": " ".join(["Which arrow?"] * 50), "images": images})
    return items.assign(options=[["red", "green", "blue"]] * count, answer="A")


def three_rounds(request, task):
    """Ask, then twice ask to think again, with the whole conversation each time."""
    reply = yield request
    for _ in range(ROUNDS - 1):
        history = [*request.turns, evaluation.Turn("assistant", reply.raw)]
        request = replace(request, history=history, prompt="Think again.", images=[])
        reply = yield request
    return reply


def in_this_process(label, model, count, limit):
    with tempfile.TemporaryDirectory() as folder:
        items = make_items(Path(folder), count)
        seconds, cpu_before = [], time.process_time()
        for _ in ("asked", "resumed"):
            started = time.perf_counter()
            scores = mapreason.evaluate(model, mapreason.Task("arrows", items, prompt="{question}"), Path(folder))
            seconds.append(time.perf_counter() - started)
            assert scores["correct"].sum() == count
        print(
            f"{label}, {count:,} items with two {Path(items.images[0][0]).stat().st_size / 1000:.0f} kB images: "
            f"{count / seconds[0]:.1f} items/s, {count / seconds[0] / limit:.0%} of the limit; "
            f"a finished run reopens in {seconds[1]:.1f} s; "
            f"{1000 * (time.process_time() - cpu_before) / count:.1f} ms of CPU an item for both; "
            f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB"
        )


def against_inspect(url, count, in_flight):
    if not find_spec("inspect_ai"):
        print("inspect_ai is not installed, so there is no comparison.")
        return
    seconds = {}
    with tempfile.TemporaryDirectory() as folder:
        make_items(Path(folder), count).to_json(Path(folder) / "items.json", orient="records")
        environment = os.environ | {"LOCAL_API_KEY": "unused", "XDG_DATA_HOME": folder}
        for name, program in {"mapreason": OURS, "inspect_ai": THEIRS}.items():
            started = time.perf_counter()
            command = [sys.executable, "-c", program, url, str(in_flight)]
            subprocess.run(command, cwd=folder, env=environment, check=True)
            seconds[name] = time.perf_counter() - started
            print(f"{name}, a whole process, {count:,} items: {seconds[name]:.1f} s")
    print(f"mapreason is {seconds['inspect_ai'] / seconds['mapreason']:.1f} times as fast as inspect_ai.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, nargs="+", default=[3000, 10_000])
    parser.add_argument(
        "--compared", type=int, default=3000, help="items in the comparison with inspect_ai; 0 for none"
    )
    parser.add_argument("--in-flight", type=int, default=32)
    parser.add_argument("--delay", type=float, default=0.2, help="seconds that the server takes")
    parser.add_argument("--cap", type=float, help="a spending cap in dollars; each reply costs half a cent")
    options = parser.parse_args()
    listener = socket.create_server(("127.0.0.1", 0))
    multiprocessing.Process(target=serve, args=(listener, options.delay), daemon=True).start()
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
    money = {"input_price": 1, "output_price": 10, "max_dollars": options.cap} if options.cap else {}
    model = evaluation.OpenAIModel(model="stand-in", base_url=url, concurrency=options.in_flight, **money)
    model.open().close()  # Importing the client is not part of the rate.

    limit, solving = options.in_flight / options.delay, type(model)(**model.model_dump() | {"solver": three_rounds})
    print(f"The limit is {limit:.0f} items/s, and {limit / ROUNDS:.1f} in {ROUNDS} rounds.")
    for count in options.items:
        in_this_process("In one round", model, count, limit)
    in_this_process(f"In {ROUNDS} rounds", solving, max(1, options.items[0] // ROUNDS), limit / ROUNDS)
    if options.compared:
        against_inspect(url, options.compared, options.in_flight)


if __name__ == "__main__":
    main()
