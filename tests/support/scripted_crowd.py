"""Scripted people who take a study through its real server."""

import json
import sqlite3
from contextlib import closing

import numpy as np
from study_support import Visitor, join

from mapreason import study

CROWD = {"id_parameter": "PROLIFIC_PID", "completion_url": "https://example.org/done"}
# The responses of two kinds of people, for each kind of task.
RESPONSES = {
    "choice": ["A", "B"],
    "text": [{"answer": answer, "flags": [], "why": ""} for answer in ("mill", "pond")],
    "position": [{"x": x, "y": 0.5, "heading": 90} for x in (0.5, 0.1)],
}


def answer_by_habit(task, folder, people, responses=None, new=False, **settings):
    """Of so many `people`, every other one always gives the same response. One more leaves after an item."""
    settings, responses = study.Study(port=0, practice=0, **settings), responses or RESPONSES[task.kind]
    form, database = study.form_for(task, settings, folder), study.database_of(task, folder)
    with study.serve(form, database, settings, new=new) as page:
        for number in range(people + 1):
            visitor = join(page, f"worker{number}") if settings.crowd else Visitor(page.url, f"worker{number}")
            while (turn := visitor.deal())["turn"] is not None:
                assert visitor.answer(turn, responses[number % 2]).status == 200
                if number == people:
                    break


def take_study(task, folder, skills, **settings):
    """`skills` gives each name a chance of being right, and perhaps a number of items after which they leave."""
    settings, database = study.Study(port=0, practice=0, **settings), study.database_of(task, folder)
    random = np.random.default_rng(0)
    with study.serve(study.form_for(task, settings, folder), database, settings) as page:
        for name, (skill, *most) in skills.items():
            visitor = join(page, name) if settings.crowd else Visitor(page.url, name)
            for _ in range(most[0] if most else len(task.items)):
                turn = visitor.deal()
                if turn["turn"] is None:
                    break
                item, is_check = _shown(database, name, turn["turn"], settings.attention)
                is_right = skill > 0 if is_check else random.random() < skill
                wrong = [letter for letter in item["options"] if letter != item["answer"]]
                letter = item["answer"] if is_right else str(random.choice(wrong))
                assert visitor.answer(turn, letter, seconds=random.lognormal(3, 0.5)).status == 200


def _shown(database, person, turn, attention):
    """The page never tells which item it shows, so this looks in the study's database."""
    query = "SELECT id, content FROM turns JOIN items USING (fingerprint) WHERE person = ? AND turn = ?"
    with closing(sqlite3.connect(database)) as db:
        name, content = db.execute(query, (person, turn)).fetchone()
    return json.loads(content), bool(attention) and name in attention.ids
