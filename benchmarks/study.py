"""Many people on the study page at once: how long they wait, and whether every answer is kept exactly once.

Scripted clients make the page's own requests over loopback to a server in another process. They all start together,
and take about `--think` seconds over an item. The exit status is 1 if the database differs from what they sent.
"""

import argparse
import http.client
import json
import multiprocessing
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pandas as pd
from PIL import Image

from mapreason import study


def host(folder, people, items, pipe):
    images = [folder / "map.png", folder / "view.jpg"]
    for path in images:
        Image.effect_noise((640, 640), 40).save(path)  # noise does not compress, so these are large: 0.6 MB a pair
    common = {"images": images, "options": ["A", "B", "C"], "answer": "A"}
    frame = pd.DataFrame([{"id": str(n), "question": str(n), "group": n // 3} | common for n in range(items)])
    task = study.ChoiceTask("Benchmark", [], frame)
    with study.serve(task, folder / "study.sqlite", study.Study(port=0, people=people)) as server:
        started = time.process_time()
        pipe.send(server.links)
        pipe.recv()
        pipe.send(time.process_time() - started)


def sit(person, link, answers, think):
    """Answer as one person, and return what was sent with how long each step took."""
    address, chance, rows = urlsplit(link), random.Random(person), []
    headers = {"X-Study-Token": address.fragment, "Content-Type": "application/json"}

    def send(path, body=None):
        with closing(http.client.HTTPConnection(address.netloc)) as connection:
            method, data = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
            connection.request(method, f"/api/turns{path}", data, headers)
            reply = connection.getresponse()
            if reply.status != 200:
                raise RuntimeError(f"{path}: status {reply.status}")
            return reply.read()

    for _ in range(answers):
        asked = time.perf_counter()
        turn = json.loads(send("", {}))
        for index in range(turn["images"]):
            send(f"/{turn['turn']}/images/{index}")
        loaded = time.perf_counter()
        send(f"/{turn['turn']}/shown", {"showing": "1"})
        time.sleep(seconds := think * chance.uniform(0.5, 1.5))
        answer = {"response": chance.choice("ABC"), "seconds": seconds}
        body = answer | {"showing": "1", "hidden_seconds": 0, "input": "keyboard", "window_width": 1280}
        answered = time.perf_counter()
        send(f"/{turn['turn']}/answer", body)
        waits = {"load an item": loaded - asked, "save an answer": time.perf_counter() - answered}
        rows.append({"person": person, "id": turn["view"]["question"]} | answer | waits)
        if chance.random() < 0.1:
            send(f"/{turn['turn']}/answer", body)  # as after a lost reply
    return pd.DataFrame(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=30)
    parser.add_argument("--answers", type=int, default=20, help="answers per person, from a study of 200 or more items")
    parser.add_argument("--think", type=float, default=1.0, help="seconds per item; 0 finds the server's capacity")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, (pipe, far_end) = Path(name), multiprocessing.Pipe()
        arguments = (folder, options.people, max(200, options.answers), far_end)
        server = multiprocessing.Process(target=host, args=arguments, daemon=True)
        server.start()
        far_end.close()
        links, started = pipe.recv(), time.perf_counter()
        with ThreadPoolExecutor(options.people) as pool:
            sent = pd.concat(pool.map(lambda pair: sit(*pair, options.answers, options.think), links.items()))
        elapsed = time.perf_counter() - started
        pipe.send("done")
        cpu = pipe.recv()
        server.join()
        kept = study.read_answers(folder / "study.sqlite")
    both = sent.merge(kept, on=["person", "id", "response", "seconds"], how="outer", indicator=True)
    lost, extra = (both["_merge"] == "left_only").sum(), (both["_merge"] == "right_only").sum()
    repeated = kept.duplicated(["person", "id"]).sum()
    print(f"{options.people} people, {len(sent)} answers in {elapsed:.1f} s ({len(sent) / elapsed:.0f} a second)")
    print(f"server CPU: {1000 * cpu / len(sent):.1f} ms an item; lost {lost}, repeated {repeated}, unsent {extra}")
    waits = 1000 * sent[["load an item", "save an answer"]].quantile([0.5, 0.95, 1])
    print(waits.set_axis(["median ms", "95% ms", "worst ms"]).T.round().astype(int))
    sys.exit(int(lost + extra + repeated > 0))


if __name__ == "__main__":
    main()
