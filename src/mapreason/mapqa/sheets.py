"""Drawing map sheets from OpenStreetMap extracts, and saving them with their questions.

A standard sheet is 1500 x 1100 pixels with its legend, spans 350 to 2,000 m, and has north up. A hard one is
3240 x 2540, and may show the same ground as a standard one. How crowded it is depends on how much is mapped there.
`sheets.json` holds a fingerprint of what shaped the set and a digest of each file. A set that differs is drawn again.
"""

import io
import json
import random
import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from PIL import Image, ImageDraw

from .._io import formats
from .._io.errors import InputError, progress
from .._io.files import atomic_write, file_digest, fingerprint
from ..osm import Canvas, Shapes, extract_digest, file_type, rgb, rings_path
from .settings import Sheets
from .sheet_ground import (
    BUILDING,
    COVERS,
    HARD_WIDTHS_M,
    HARD_ZOOM,
    INK,
    LAND,
    LINES,
    MAP_HEIGHT,
    MAP_WIDTH,
    MIN_KINDS,
    MIN_SPOTS,
    MIN_STREETS,
    NATURAL,
    PAPER,
    SYMBOL_RADIUS,
    SYMBOL_SHAPES,
    URBAN,
    WIDTHS_M,
    Frame,
    Ground,
    Thing,
    font,
    frames,
    is_green,
    neatline,
)
from .sheet_layout import LETTERING, Label, Layout, lay_out, lay_out_hard
from .sheet_questions import ask_about, ask_hard

CREDIT = "Map data © OpenStreetMap contributors, ODbL"
MARGIN, TOP, HEIGHT, LEGEND_WIDTH = 20, 64, 1100, 300
_ROW = 36


def draw_sheet(layout: Layout, title: str, separate_legend: bool) -> list[Image.Image]:
    """The sheet, or the chart and then its legend."""
    chart = _map(layout)
    chart_width, bottom = chart.width + 2 * MARGIN, HEIGHT + chart.height - MAP_HEIGHT
    sheet = Image.new("RGB", (chart_width + (0 if separate_legend else LEGEND_WIDTH), bottom), PAPER)
    sheet.paste(chart, (MARGIN, TOP))
    pen = ImageDraw.Draw(sheet)
    pen.rectangle((MARGIN - 2, TOP - 2, MARGIN + chart.width + 1, TOP + chart.height + 1), outline=INK, width=2)
    title_pixels = min(28, int(28 * chart.width / font(28, "-Bold").getlength(title)))
    pen.text((MARGIN, TOP / 2), title, INK, font(title_pixels, "-Bold"), "lm")
    pen.text((MARGIN + chart.width, bottom - 18), CREDIT, INK, font(14), "rm")
    _scale_bar(pen, layout, bottom)
    _north_arrow(pen, MARGIN + round(700 * layout.zoom), bottom - 66)
    if separate_legend:
        pen.text((MARGIN + chart.width, bottom - 44), "The legend is printed separately", INK, font(16), "rm")
        return [sheet, _legend(layout)]
    sheet.paste(_legend(layout), (chart_width - MARGIN // 2, TOP - 12))
    return [sheet]


def _map(layout: Layout) -> Image.Image:
    across, down = round(MAP_WIDTH * layout.zoom), round(MAP_HEIGHT * layout.zoom)
    canvas = Canvas(across, rgb(LAND))
    for entry, colour in _fills(layout).items():
        outlines = Shapes([(layout.shapes(entry), 0)]).everything()
        canvas.fill(rings_path(outlines.points, outlines.ring), rgb(colour))
    paths = {
        entry: rings_path(*shapely.get_coordinates(shapely.get_parts(layout.shapes(entry)), return_index=True))
        for entry in _shown(layout, list(LINES))
    }
    # All edges go under all roads, so that roads join.
    for entry, path in paths.items():
        _, colour, width, edge = LINES[entry]
        canvas.stroke(path, rgb(edge or colour), width + 2 * bool(edge))
    for entry, path in paths.items():
        _, colour, width, edge = LINES[entry]
        if edge:
            canvas.stroke(path, rgb(colour), width)
    image = canvas.image().crop((0, (across - down) // 2, across, (across + down) // 2))
    stamps = [(_lettering(label), label.x, label.y) for label in layout.labels]
    stamps += [(_symbol(*layout.marks[symbol.kind]), symbol.at.x, symbol.at.y) for symbol in layout.symbols]
    for stamp, x, y in stamps:
        _stamp(image, stamp, across / 2 + x, down / 2 - y)
    return image


def _shown(layout: Layout, entries: list[str]) -> list[str]:
    return [entry for entry in entries if shapely.intersects(layout.shapes(entry), layout.neatline).any()]


def _fills(layout: Layout) -> dict[str, str]:
    colours = {entry: colour for entry, (_, colour) in COVERS.items()} | {"building": BUILDING}
    return {entry: colours[entry] for entry in _shown(layout, list(colours))}


def _stamp(image: Image.Image, stamp: Image.Image, x: float, y: float) -> None:
    image.paste(stamp, (round(x - stamp.width / 2), round(y - stamp.height / 2)), stamp)


def _symbol(shape: str, colour: str, dotted: bool) -> Image.Image:
    zoom, half = 4, SYMBOL_RADIUS + 5
    image = Image.new("RGBA", (2 * half * zoom,) * 2)
    for grown, fill in ((0.24, PAPER), (0.08, INK), (-0.04, colour)):
        outline = shapely.get_coordinates(SYMBOL_SHAPES[shape].buffer(grown))
        ImageDraw.Draw(image).polygon(((outline * (1, -1) * SYMBOL_RADIUS + half) * zoom).ravel().tolist(), fill)
    if dotted:
        ImageDraw.Draw(image).circle((half * zoom, half * zoom), 4.5 * zoom, PAPER, INK, zoom)
    return image.reduce(zoom)


def _lettering(label: Label) -> Image.Image:
    """The label with a pale halo. It is turned at twice its size, which keeps slanted text sharp."""
    pixels, face, colour = LETTERING[label.sort]
    size = (2 * round(font(pixels, face).getlength(label.text) + 16), 4 * pixels)
    image = Image.new("RGBA", size)
    centre = (size[0] / 2, size[1] / 2)
    ImageDraw.Draw(image).text(
        centre, label.text, colour, font(2 * pixels, face), "mm", stroke_width=4, stroke_fill=PAPER
    )
    return image.rotate(label.angle, Image.Resampling.BICUBIC, expand=True).reduce(2)


def _scale_bar(pen: ImageDraw.ImageDraw, layout: Layout, bottom: int) -> None:
    step = max(metres for metres in (10, 25, 50, 100, 200) if metres / layout.metres_per_pixel <= 145 * layout.zoom)
    ticks = [round(MARGIN + 10 + number * step / layout.metres_per_pixel) for number in range(5)]
    for number, x in enumerate(ticks):
        pen.text((x, bottom - 24), f"{number * step}{' m' if number == 4 else ''}", INK, font(17), "mm")
        if number:
            pen.rectangle((ticks[number - 1], bottom - 52, x, bottom - 40), INK if number % 2 else PAPER, INK)


def _north_arrow(pen: ImageDraw.ImageDraw, x: int, top: int) -> None:
    for side, fill in ((-1, INK), (1, PAPER)):
        pen.polygon((np.array([(0, 0), (14 * side, 54), (0, 42)]) + np.array([x, top])).ravel().tolist(), fill, INK)
    pen.text((x + 16, top + 10), "N", INK, font(22, "-Bold"), "lm")


def _legend(layout: Layout) -> Image.Image:
    fills, lines = _fills(layout), _shown(layout, list(LINES))
    sections = {"Selected places": list(layout.marks), "Areas": list(fills), "Lines": lines}
    if any(label.sort == "small" for label in layout.labels):
        sections["Small print by a symbol"] = ["name or number"]
    rows = [row for heading, entries in sections.items() if entries for row in (heading, *entries)]
    image = Image.new("RGB", (LEGEND_WIDTH, _ROW * len(rows) + 84), PAPER)
    pen = ImageDraw.Draw(image)
    pen.rectangle((10, 10, image.width - 11, image.height - 11), outline=INK, width=2)
    pen.text((26, 38), "Legend", INK, font(22, "-Bold"), "lm")
    for number, row in enumerate(rows):
        y = 80 + _ROW * number
        if row in sections:
            pen.text((26, y + 2), row, INK, font(16, "-Bold"), "lm")
            continue
        pen.text((80, y), row, INK, font(18), "lm")
        if row in layout.marks:
            _stamp(image, _symbol(*layout.marks[row]), 47, y)
        elif row in fills:
            pen.rectangle((28, y - 12, 66, y + 12), fills[row], "#999999")
        elif row in lines:
            _, colour, width, edge = LINES[row]
            pen.line((28, y, 66, y), edge or colour, round(width) + 2 * bool(edge))
            pen.line((28, y, 66, y), colour, round(width))
    return image


# A set of sheets and their questions, and its files.

DRAWING_VERSION = 2  # Raise it with any change to what is drawn or asked.
HARD_VERSION = 1  # The same, for a change to the hard level alone.
QUESTIONS, MANIFEST = "questions.jsonl", "sheets.json"
MIN_GREEN_SHARE = 0.15
MAX_MEGABYTES, MAX_XML_MEGABYTES = 50, 1000
# Each category's topic, and its words in a title.
CATEGORIES = {
    "city map": (URBAN, "streets and places"),
    "transportation": (URBAN, "getting about"),
    "land cover": (NATURAL, "parks, water and land cover"),
}
_NEEDS = (
    f"a sheet needs, within 350 to 2,000 m, {MIN_STREETS} streets with names that its font can print "
    f"and {MIN_SPOTS} places of {MIN_KINDS} kinds, such as stops, cafes and playgrounds"
)


def draw_sheets(
    extracts: Iterable[str | Path], folder: str | Path, settings: Sheets | None = None, seed: int = 0
) -> Path:
    """Draw sheets into `folder`, and return the path of their questions, which are in the released format.

    The same inputs give the same bytes, and a set that is already there is reused. Extracts with room for too few
    sheets give a warning; with room for none, an error.
    """
    paths, folder, settings = [Path(path) for path in extracts], Path(folder), settings or Sheets()
    if not paths:
        raise InputError("extracts: name at least one OpenStreetMap file to draw sheets from")
    for path in paths:
        limit = MAX_XML_MEGABYTES if file_type(path) == "osm" else MAX_MEGABYTES
        if path.stat().st_size > limit * 10**6:
            raise InputError(f"{path}: over {limit:,} MB; cut out one town for sheets, as with `osmium extract`")
    by_digest = {extract_digest(path): path for path in paths}
    key = fingerprint(DRAWING_VERSION, list(by_digest), settings.model_dump(exclude={"hard"}), seed)
    # The hard level has a key and a seed of its own, so adding it leaves the other questions and their ids alone.
    whole_key = fingerprint(key, HARD_VERSION, settings.hard) if settings.hard else key
    manifest = _manifest(folder)
    if manifest.get("fingerprint") != whole_key or not _intact(folder, manifest):
        grounds = [Ground(path) for path in by_digest.values()]
        files, lines, asked = _draw(_choose_frames(grounds, settings.count, WIDTHS_M), settings, seed, key)
        if not asked:
            raise InputError(f"{', '.join(map(str, paths))}: too bare for a map sheet; {_NEEDS}")
        manifest = formats.SHEETS.stamp(fingerprint=whole_key, questions=asked)
        if settings.hard:
            chosen = [replace(each, zoom=HARD_ZOOM) for each in _choose_frames(grounds, settings.hard, HARD_WIDTHS_M)]
            more, hard_lines, manifest["hard_questions"] = _draw(chosen, settings, seed, key, hard=True)
            files, lines = files | more, lines + hard_lines
        _replace(folder, files | {QUESTIONS: "".join(lines).encode()}, manifest)
    names, asked, hard = (
        ", ".join(path.name for path in paths),
        manifest["questions"],
        manifest.get("hard_questions", []),
    )
    if len(asked) < settings.count:
        warnings.warn(f"{names}: room for only {len(asked)} of {settings.count} sheets; {_NEEDS}", stacklevel=2)
    if len(hard) < settings.hard:
        advice = f"each needs at least {min(HARD_WIDTHS_M)} m of mapped ground that no other hard sheet has"
        warnings.warn(f"{names}: room for only {len(hard)} of {settings.hard} hard sheets; {advice}", stacklevel=2)
    if short := sum(count < settings.questions for count in asked + hard):
        warnings.warn(f"{names}: {short} sheet(s) allow fewer than {settings.questions} clear questions", stacklevel=2)
    return folder / QUESTIONS


def _choose_frames(grounds: list[Ground], count: int, widths_m: tuple[int, ...]) -> list[Frame]:
    """The extracts' best frames in turn. Where one extract falls short of its share, the others are asked for more."""
    chosen: list[Frame] = []
    for share in dict.fromkeys((-(-count // len(grounds)), count)):
        chosen = []
        for turn in zip_longest(*(frames(ground, share, widths_m) for ground in grounds)):
            for frame in filter(None, turn):
                if len(chosen) < count and all(
                    (frame.box & other.box).area < 0.05 * frame.box.area for other in chosen
                ):
                    chosen.append(frame)
        if len(chosen) == count:
            break
    return chosen


def _categories(contents: list[list[Thing]], zoom: float) -> list[str]:
    """Land cover for the greener half of the sheets, if they are green enough; the urban categories in turn."""
    green = [shapely.union_all([each.shape for each in things if is_green(each)]).area for things in contents]
    greenest = sorted(range(len(contents)), key=lambda row: -green[row])
    natural = [row for row in greenest[: len(contents) // 2] if green[row] > MIN_GREEN_SHARE * neatline(zoom).area]
    urban = [row for row in range(len(contents)) if row not in natural]
    return [list(CATEGORIES)[urban.index(row) % 2] if row in urban else "land cover" for row in range(len(contents))]


def _draw(
    chosen: list[Frame], settings: Sheets, seed: int, key: str, hard: bool = False
) -> tuple[dict[str, bytes], list[str], list[int]]:
    """Each image's bytes by name, a line of JSON for each question, and the number of questions on each sheet."""
    contents = [frame.things() for frame in chosen]
    categories = _categories(contents, HARD_ZOOM if hard else 1)
    rng = random.Random(f"hard {seed}" if hard else seed)
    separate = [] if hard else rng.sample(range(len(chosen)), min(settings.separate_legends, len(chosen)))
    level = {"level": "hard" if hard else "standard"} if settings.hard else {}
    files, lines, asked = {}, [], []
    used: Counter[str] = Counter()
    for row, frame in enumerate(progress(chosen, description="Drawing sheets", unit="sheet")):
        if hard:
            layout, ask = lay_out_hard(contents[row], frame.metres_per_pixel, rng), ask_hard
        else:
            layout, ask = lay_out(contents[row], frame.metres_per_pixel, categories[row], rng), ask_about
        if not (questions := ask(layout, settings.questions, rng, used)):
            continue
        asked.append(len(questions))
        (topic, theme), number, district = CATEGORIES[categories[row]], len(asked), frame.district()
        label, stem = (f"H{number}", f"sheet-{number:02}-hard") if hard else (str(number), f"sheet-{number:02}")
        images = draw_sheet(layout, f"Sheet {label}. {district}: {theme}", row in separate)
        names = [f"{stem}{part}.png" for part in ("", "-legend")[: len(images)]]
        for name, image in zip(names, images, strict=True):
            buffer = io.BytesIO()
            image.save(buffer, "PNG")
            files[name] = buffer.getvalue()
        legend = "Its legend is a second image." if row in separate else "Its legend is on the right."
        for skill, question, answer in questions:
            record = {
                "uid": fingerprint(key, f"hard {number}" if hard else number, question),
                "Question": question,
                "Label": answer,
                "Question Skill": skill,
                "Quasi Logical Expression": "",
                "Expression Complexity": "",
                "Map URL": "",
                "Map": ", ".join(names),
                "Map Category": categories[row],
                "Map Description": "A large-scale sheet drawn from OpenStreetMap data, with named streets, shaded "
                f"areas, point symbols for selected places and a scale bar. {legend}",
                "Map Location": district,
                "Topic": topic,
                "potential_failure_modes": "",
                "multi_map": row in separate,
                "Multi-Part / Chained": hard,
            }
            lines.append(json.dumps(record | level, ensure_ascii=False) + "\n")
    return files, lines, asked


def _manifest(folder: Path) -> dict[str, Any]:
    """What was drawn here before. Questions that were not drawn here are somebody's work, and are not replaced."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is a file, and sheets need a folder")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (FileNotFoundError, ValueError):
        manifest = None
    if isinstance(manifest, dict) and manifest.get("format_version") == formats.SHEETS.version:
        return manifest
    if (folder / QUESTIONS).exists():
        raise InputError(f"{folder / QUESTIONS}: no readable {MANIFEST} says that it was drawn here; move or delete it")
    return {}


def _intact(folder: Path, manifest: dict[str, Any]) -> bool:
    digests = manifest.get("files", {})
    return QUESTIONS in digests and all(
        (folder / name).is_file() and file_digest(folder / name) == digest for name, digest in digests.items()
    )


def _replace(folder: Path, files: dict[str, bytes], manifest: dict[str, Any]) -> None:
    """The questions go first and come back last, so a crash leaves none beside another set's images."""
    (folder / QUESTIONS).unlink(missing_ok=True)
    for old in folder.glob("sheet-[0-9][0-9]*.png"):
        if old.name in _manifest(folder).get("files", {}):
            old.unlink()
    atomic_write(folder / MANIFEST, json.dumps(manifest | {"files": dict.fromkeys(files)}))
    for name, content in files.items():
        atomic_write(folder / name, content)
    digests = {name: file_digest(folder / name) for name in files}
    atomic_write(folder / MANIFEST, json.dumps(manifest | {"files": digests}, indent=1))
