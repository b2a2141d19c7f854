"""A crowd on the study page at once: how long they wait, whether every answer is kept once, and how even the spread is.

Scripted people make the page's own requests over loopback, through the crowd's link, to a server in another process.
They all start together, and take about `--think` seconds over an item. A tenth of their requests are sent twice, as
after a lost reply. Some leave half-way, and some fail the attention check. Once the leavers' places are free, others
come until the study says that it is full. The exit status is 1 if the database differs from what was sent, if someone
finished without the completion address, or if an item lacks answers.
"""

import argparse
import http.client
import itertools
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

CROWD = {"id_parameter": "PROLIFIC_PID", "completion_url": "https://example.org/complete"}
WAITS = ["join", "load an item", "save an answer"]
CHECK = "easy"


def host(folder, settings, pipe):
    images = [folder / "map.png", folder / "view.jpg"]
    for path in images:
        Image.effect_noise((640, 640), 40).save(path)  # noise does not compress, so these are large: 0.6 MB a pair
    common = {"images": images, "options": ["A", "B", "C"], "answer": "A"}
    rows = [{"id": str(n), "question": str(n), "group": n // 2} | common for n in range(settings.items)]
    task = study.ChoiceTask("Benchmark", [], pd.DataFrame([*rows, {"id": CHECK, "question": CHECK} | common]))
    with study.serve(task, folder / "study.sqlite", settings) as server:
        started = time.process_time()
        pipe.send(server.url)
        pipe.recv()
        pipe.send(time.process_time() - started)


def sit(person, url, think, habit="finishes"):
    """Take part as one person. Returns what was sent with how long each step took, which is nothing if it is full."""
    chance, rows, headers = random.Random(person), [], {"Content-Type": "application/json"}

    def once(path, body):
        with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
            method, data = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
            connection.request(method, f"/api/{path}", data, headers)
            reply = connection.getresponse()
            if reply.status != 200:
                raise RuntimeError(f"{path}: status {reply.status}")
            return reply.read()

    def send(path, body=None):
        if chance.random() < 0.1:
            once(path, body)
        return once(path, body)

    arrived, address = time.perf_counter(), {"query": f"PROLIFIC_PID={person}"}
    send("crowd", address)
    if not (token := json.loads(send("crowd", address | {"agreed": True})).get("token")):
        return []
    headers["X-Study-Token"] = token
    total = json.loads(send("me"))["total"]
    joining = time.perf_counter() - arrived
    while True:
        asked = time.perf_counter()
        turn = json.loads(send("turns", {}))
        if turn["turn"] is None or (habit == "leaves" and len(rows) >= total // 2):
            break
        for index in range(turn["images"]):
            send(f"turns/{turn['turn']}/images/{index}")
        loaded = time.perf_counter()
        send(f"turns/{turn['turn']}/shown", {"showing": "1"})
        time.sleep(seconds := think * chance.uniform(0.5, 1.5))
        item, response = turn["view"]["question"], chance.choice("ABC")
        if item == CHECK:
            response = "B" if habit == "fails" else "A"
        answer = {"response": response, "seconds": seconds}
        body = answer | {"showing": "1", "hidden_seconds": 0, "input": "keyboard", "window_width": 1280}
        answered = time.perf_counter()
        send(f"turns/{turn['turn']}/answer", body)
        waits = {"load an item": loaded - asked, "save an answer": time.perf_counter() - answered}
        rows.append({"person": person, "habit": habit, "id": item} | answer | waits)
    if turn.get("completion") != (None if habit == "leaves" else CROWD["completion_url"]):
        raise RuntimeError(f"{person} {habit}, and got the completion address {turn.get('completion')}")
    rows[0]["join"] = joining
    return rows


def report(sent, kept, settings):
    """Print what became of the answers, and return whether all is well."""
    both = sent.merge(kept, on=["person", "id", "response", "seconds"], how="outer", indicator=True)
    lost, extra = (both["_merge"] == "left_only").sum(), (both["_merge"] == "right_only").sum()
    repeated = kept.duplicated(["person", "id"]).sum()
    print(f"{len(sent)} answers sent: lost {lost}, repeated {repeated}, stored but never sent {extra}")
    print("people:", sent.groupby("habit")["person"].nunique().to_dict())
    counted = sent[(sent["habit"] == "finishes") & (sent["id"] != CHECK)].astype({"id": int})
    spread = counted["id"].value_counts().reindex(range(settings.items), fill_value=0)
    print(f"items by answers that count ({settings.answers_per_item} wanted):", spread.value_counts().to_dict())
    print("second items of a cluster:", counted.assign(id=counted["id"] // 2).duplicated(["person", "id"]).sum())
    return lost + extra + repeated == 0 and spread.min() >= settings.answers_per_item


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=100, help="how many come at once, which is as many as are needed")
    parser.add_argument("--answers", type=int, default=10, help="scored items a person gets")
    parser.add_argument("--think", type=float, default=3.0, help="seconds per item; 0 finds the server's capacity")
    parser.add_argument("--idle", type=float, default=15, help="seconds after which a place is given out again")
    options = parser.parse_args()
    design = {"items": options.people * options.answers // 5, "per_person": options.answers, "answers_per_item": 5}
    settings = study.Study(port=0, crowd=CROWD, attention=[CHECK], idle_minutes=options.idle / 60, **design)
    habits = itertools.cycle(["leaves", "fails", "leaves", *["finishes"] * 17])
    with tempfile.TemporaryDirectory() as name:
        folder, (pipe, far_end) = Path(name), multiprocessing.Pipe()
        server = multiprocessing.Process(target=host, args=(folder, settings, far_end), daemon=True)
        server.start()
        far_end.close()
        url, started = pipe.recv(), time.perf_counter()
        with ThreadPoolExecutor(options.people) as pool:
            sittings = [pool.submit(sit, f"p{n}", url, options.think, next(habits)) for n in range(options.people)]
        rush = [row for sitting in sittings for row in sitting.result()]
        elapsed, later = time.perf_counter() - started, []
        time.sleep(options.idle)
        while rows := sit(f"later{len(later)}", url, think=0):
            later += rows
        pipe.send("done")
        cpu = pipe.recv()
        server.join()
        kept = study.read_answers(folder / "study.sqlite", names=True)
    print(f"{options.people} people at once: {len(rush)} answers in {elapsed:.1f} s")
    waits = 1000 * pd.DataFrame(rush)[WAITS].quantile([0.5, 0.95, 1])
    print(waits.set_axis(["median ms", "95% ms", "worst ms"]).T.round().astype(int))
    print(f"server CPU: {1000 * cpu / len(kept):.1f} ms an item")
    sys.exit(0 if report(pd.DataFrame([*rush, *later]), kept, settings) else 1)


if __name__ == "__main__":
    main()
