"""A release with the layout of the authors' whole one and invented contents, and a data set like theirs on the hub."""

import io
import json
import random

from PIL import Image

SHAPES = [[0, 90, 180], [30, 120, 210, 300], [0, 30, 180], [0, 120, 210], [90, 270]]
SKILLS = {"2026-01-23/gemini-3-pro": 0.7, "2025-10-23/gpt-5": 0.55}
ITEMS, STUDIED = 160, 60


def make_release(folder):
    """Write the release, and return its blueprint rows."""
    draw = random.Random(0)
    rows = []
    for number in range(ITEMS):
        azimuths = SHAPES[number % len(SHAPES)]
        labels = list("ABCD"[: len(azimuths)])
        place = {"intersection_id": str(1000 + number), "place": f"City {number % 6}", "lat": number / 10, "lng": 0}
        rows.append(place | {"azimuths": azimuths, "labels": labels, "answer": draw.choice(labels)})

    def answer(row, skill):
        return row["answer"] if draw.random() < skill else draw.choice(row["labels"])

    def write(path, text):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)

    write("blueprints/11k/validation.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    chance = sum(1 / len(row["labels"]) for row in rows) / ITEMS
    for name, skill in SKILLS.items():
        results = []
        for number, row in enumerate(rows):
            pred, words = answer(row, skill), "word " * (30 + number) * ("gemini" in name)
            results.append(
                {"id": row["intersection_id"], "pred": pred, "gold": row["answer"], "raw": rf"{words}\boxed{{{pred}}}"}
            )
        write(f"past_results/{name}.json", json.dumps({"random_baseline": chance, "results": results}))

    def sitting(skill, count=STUDIED):
        responses = [
            {"pid": row["intersection_id"], "selected": answer(row, skill), "elapsed_ms": 5000 + 500 * number}
            for number, row in enumerate(rows[:count])
        ]
        return {"completed_all": count == STUDIED, "responses": responses}

    people = {"A1": sitting(0.95), "A2": sitting(0.7), "A3": sitting(0.7, count=17), "A4": sitting(0)}
    people["A2"]["responses"][0]["elapsed_ms"] = None
    bundle = {
        "problems": {
            row["intersection_id"]: {
                "answer": row["answer"],
                "n_options": len(row["labels"]),
                "azimuths": row["azimuths"],
            }
            for row in rows[:STUDIED]
        },
        "expert": {each["pid"]: each["selected"] for each in people["A1"]["responses"]},
        "models": {"Gemini-3-Pro": {row["intersection_id"]: "A" for row in rows}},
        "annotators": people,
    }
    write("analysis/human_baseline_data.json", json.dumps(bundle))
    return rows


def make_hub_copy(folder, rows):
    """Parquet files with the images inside, and the rows in another order."""
    import datasets

    def png(colour):
        encoded = io.BytesIO()
        Image.new("RGB", (16, 16), colour).save(encoded, "PNG")
        return {"bytes": encoded.getvalue(), "path": None}

    table = datasets.Dataset.from_list(
        [
            {"id": row["intersection_id"], "image_map": png((number, 0, 0)), "image_sv": png((0, number, 9))}
            | {"question": f"Item {row['intersection_id']}", "options": row["labels"], "answer": row["answer"]}
            for number, row in enumerate(reversed(rows))
        ]
    )
    for column in ("image_map", "image_sv"):
        table = table.cast_column(column, datasets.Image())
    table.select([0]).to_parquet(folder / "data/train-00000-of-00001.parquet")
    table.to_parquet(folder / "data/validation-00000-of-00001.parquet")
    return folder
