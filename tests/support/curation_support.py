"""What the curation tests share: a few seeds on plain maps, scripted models, and scripted people."""

import json
import time
from contextlib import contextmanager

import pandas as pd
from fake_servers import completion, serving
from PIL import Image
from study_support import Visitor

from mapreason import evaluation, mapqa, study
from mapreason.mapqa import Curating

# Each proposed question, and what the two people answer.
PROPOSED = {
    "Which road crosses the river twice?": ("Mill Road", "It is Mill Road"),
    "Which city is the capital shown here?": ("Paris", "Paris"),
    "Which park lies nearest the station?": ("Elm Park", "Oak Park"),
    "What colour is the sign?": ("blue", "blue"),
    "How many dashes mark the trail?": ("40", "55"),
}
ROAD, CAPITAL, PARK, SIGN, DASHES = PROPOSED


def save_seeds(data, topics=("Urban",), each=3, answer="Gate {}"):
    rows = []
    for shade, topic in enumerate(topics):
        data.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (60, 40), (200, 40 * shade, 90)).save(path := data / f"{topic}.png")
        about = {"images": [path], "map": path.name, "topic": topic}
        for n in range(each):
            texts = {"question": f"Which {topic} gate is by tower {n}", "answer": answer.format(n)}
            rows.append({"id": f"{topic}{n}"} | texts | about)
    return mapqa.save_questions(pd.DataFrame(rows), data)


def _reply(request):
    """The proposer lists PROPOSED. The judge looks for the reference in the candidate. Blind models guess by name."""
    name = request.body["model"]
    if name == "proposer":
        return completion("\n".join(["Here they are:", *(f"{n}. {text}" for n, text in enumerate(PROPOSED, 1))]))
    if name == "judge":
        case = json.loads(request.prompt)
        return completion(f"Verdict: {'correct' if case['reference'] in case['candidate'] else 'incorrect'}")
    return completion(f"Final answer: {name}")


@contextmanager
def models():
    """A server of those models. `.model(name)` is one of them."""
    with serving(_reply) as server:
        server.model = lambda name: evaluation.OpenAIModel(model=name, base_url=server.url, attempts=1)
        yield server


def settings(server, **changes):
    usual = {"proposer": server.model("proposer"), "blind": [server.model("Paris"), server.model("Rome")]}
    return Curating(**usual | {"quiz": 3, "min_quiz": 3, "maps": 1} | changes)


def answering_task(data, questions):
    return study.form_for(mapqa.MapTask(questions), study.Study(practice=0), data)


def serve(task, data, file="annotations.sqlite"):
    return study.serve(task, data / file, study.Study(port=0))


def typed(answer, *flags):
    return {"answer": answer, "flags": list(flags), "why": "It is bad." if flags else ""}


def right_answer(question, which=0):
    return PROPOSED[question][which] if question in PROPOSED else f"Gate {question.split()[-1]}"


def sit(page, name, respond, seconds=lambda question: 2.5, patience_s=60):
    """Answer everything that this person is dealt, and return the questions. Like a person, wait for a slow judge."""
    visitor, asked = Visitor(page.url, name), []
    deadline = time.monotonic() + patience_s
    while True:
        turn = visitor.deal()
        if turn["turn"] is not None:
            asked.append(question := turn["view"]["question"])
            assert visitor.answer(turn, respond(question), seconds=seconds(question)).status == 200
        elif turn["waiting"] == "Your test is being graded." and time.monotonic() < deadline:
            time.sleep(0.1)
        else:
            return asked
