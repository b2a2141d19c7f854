"""A stand-in for a scanned nautical chart: a palette image of 107 megapixels."""

import multiprocessing
from pathlib import Path

import numpy as np
from PIL import Image

SIZE = (11_419, 9_338)


def _draw(path):
    patches = np.random.default_rng(0).integers(0, 16, (SIZE[1] // 12, SIZE[0] // 12), np.uint8)
    chart = Image.fromarray(patches).resize(SIZE, Image.Resampling.NEAREST)
    chart.putpalette(np.random.default_rng(1).bytes(48))
    chart.save(path, compress_level=1)


def made_chart(folder):
    """Draw it in a process of its own, so that a benchmark does not count that memory."""
    path = Path(folder, "chart.png")
    drawing = multiprocessing.Process(target=_draw, args=(path,))
    drawing.start()
    drawing.join()
    return path
