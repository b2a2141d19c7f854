"""What the study tests share. Run as a script, it serves a small study from the folder that it is given."""

import http.client
import json
import math
import re
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pandas as pd
from PIL import Image

from mapreason import Task, study


def make_items(folder, numbers, options="ABC"):
    """Items whose ids and file names give the answer away, as real ones can."""
    rows = []
    for number in numbers:
        answer = options[number % len(options)]
        name = f"node{number}-arm{answer}"
        images = [folder / f"{name}.png", folder / f"{name}.jpg"]
        for path in images:
            if not path.exists():
                Image.new("RGB", (640, 640), (number * 9 % 256, 120, 200)).save(path)
        rows.append(
            {"id": name, "images": images, "question": f"Question {number}", "options": [*options], "answer": answer}
        )
    return pd.DataFrame(rows)


def make_task(folder, items=4, practice=0, options="ABC"):
    return study.ChoiceTask(
        "Which way?",
        ["Look at both images."],
        make_items(folder, range(items), options),
        make_items(folder, range(900, 900 + practice), options),
        ["Map", "View"],
    )


def choice_task(folder, count):
    items = make_items(folder, range(count)).drop(columns="id")
    options = [["The <b>mill</b>", "The church", "The <b>mill</b>"]] * count
    return Task("signs", items.assign(options=options, answer="The church"))


def text_task(folder, count):
    return Task("roads", make_items(folder, range(count)).drop(columns=["id", "options"]).assign(answer="Mill Road"))


def position_task(folder, count):
    """Each camera is 30 m east and 70 m north on a map of 100 m, and looks east."""

    class Cameras(Task):
        kind, captions = "position", ("Map", "Street view")

    def read(item, text):
        return [float(number) for number in re.findall(r"=([-\d.]+)", text)]

    def score(item, pose):
        return math.dist(pose, [item["x"], item["y"], item["heading"]]) < 5

    items = make_items(folder, range(count)).drop(columns=["id", "options"])
    task = Cameras("cameras", items, read=read, score=score)
    return task.with_items(task.items.assign(x=30, y=70, heading=90, extent=[(0, 100, 0, 100)] * count))


def start(task, folder, seed=0, port=0, **settings):
    return study.serve(task, folder / "study.sqlite", study.Study(port=port, **settings), seed)


def saved(folder, task=None):
    return study.read_answers(folder / "study.sqlite", task, names=True)


class Visitor:
    """Speaks to the server as the page does."""

    def __init__(self, link, name=None):
        self.address = urlsplit(link)
        self.token = self.address.fragment
        if name is not None:
            self.token = self.send("/api/join", {"name": name}).json["token"]

    def send(self, path, body=None, **headers):
        headers = {"X-Study-Token": self.token, "Content-Type": "application/json"} | headers
        with closing(http.client.HTTPConnection(self.address.netloc, timeout=30)) as connection:
            method, data = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
            connection.request(method, path, data, headers)
            reply = connection.getresponse()
            data = reply.read()
        parsed = json.loads(data) if reply.headers["Content-Type"] == "application/json" else None
        return SimpleNamespace(status=reply.status, headers=reply.headers, data=data, json=parsed)

    def deal(self):
        return self.send("/api/turns", {}).json

    def answer(self, turn, response="A", **changes):
        body = {"showing": "1", "seconds": 2.5, "hidden_seconds": 0, "input": "mouse", "window_width": 1280}
        return self.send(f"/api/turns/{turn['turn']}/answer", body | {"response": response} | changes)

    def finish(self):
        while (turn := self.deal())["turn"] is not None:
            assert self.answer(turn).status == 200


def enter(server, query, agreed=False):
    return Visitor(server.url).send("/api/crowd", {"query": query, "agreed": agreed}).json


def join(server, name):
    """Someone of a crowd, who has consented."""
    return Visitor(f"{server.url}#{enter(server, f'PROLIFIC_PID={name}', agreed=True)['token']}")


def overview(server):
    """What the researcher's page is told."""
    return Visitor(server.researcher_link).send("/api/researcher").json


if __name__ == "__main__":
    with start(make_task(Path(sys.argv[1])), Path(sys.argv[1])) as server:
        print(server.url, flush=True)
        server.wait()
