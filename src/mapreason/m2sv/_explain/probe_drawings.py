"""What probes do to an image. Angles are in degrees, clockwise from the top of the map.

Stored images are named after these functions, so one that is renamed is drawn again.
"""

from PIL import Image, ImageDraw, ImageOps

from .._imagery.arrows import draw_arrows

GREY = (128, 128, 128)


def blank(image: Image.Image) -> Image.Image:
    return Image.new("RGB", image.size, GREY)


def mirror(image: Image.Image) -> Image.Image:
    return ImageOps.mirror(image)


def arrows_alone(image: Image.Image, azimuths: list[float], labels: list[str]) -> Image.Image:
    return draw_arrows(Image.new("RGB", (min(image.size),) * 2, GREY), azimuths, labels)


def turned_map(base: Image.Image, clockwise: float, azimuths: list[float], labels: list[str]) -> Image.Image:
    """The arrows are drawn afterwards, so that their letters stay upright."""
    return draw_arrows(base.rotate(-clockwise, Image.Resampling.BICUBIC), azimuths, labels)


def mirrored_map(base: Image.Image, azimuths: list[float], labels: list[str]) -> Image.Image:
    return draw_arrows(ImageOps.mirror(base), azimuths, labels)


def option_map(base: Image.Image, clockwise: float, azimuth: float, letter: str) -> Image.Image:
    """Cut to a disc, so that it shows the same ground however it is turned."""
    disc = Image.new("L", base.size)
    ImageDraw.Draw(disc).ellipse((0, 0, base.width - 1, base.height - 1), 255)
    return Image.composite(turned_map(base, clockwise, [azimuth], [letter]), blank(base), disc)
