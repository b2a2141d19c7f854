"""The viewer inside JupyterLab. Replies and images come as messages, so that a saved notebook holds none of them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from .._io.errors import InputError
from .._io.pictures import UNREADABLE
from .._io.settings import unknown_key
from .pages import static
from .results import SavedRun
from .viewer import FILTERS, Pack, facet_key, for_browsers

SCRIPTS = ("picture.js", "item.js", "viewer.js", "widget.js")


class Viewer(anywidget.AnyWidget):
    """`state` has the filters that are set, and the `item` in view."""

    _esm = "\n".join([f"const STYLE = {json.dumps(static('viewer.css'))};", *map(static, SCRIPTS)])
    state = traitlets.Dict().tag(sync=True)
    warning = traitlets.Unicode().tag(sync=True)

    def __init__(self, saved: SavedRun, filters: Mapping[str, str]) -> None:
        titles = {title for facets in saved.items["facets"] for title in facets}
        known = {*FILTERS, *map(facet_key, titles)}
        if unknown := [name for name in filters if name not in known]:
            raise InputError(f"viewer: {unknown_key(unknown[0], known)}")
        super().__init__(state={name: str(value) for name, value in filters.items()}, warning=saved.warning)
        self._images: dict[str, Path] = {}
        self._pack = Pack(saved, self._address)
        self.on_msg(self._answer)

    def _address(self, path: Path, shareable: bool) -> str:
        self._images[str(path)] = path
        return str(path)

    def _answer(self, _: Any, asked: dict[str, str], buffers: list[bytes]) -> None:
        try:
            if "image" in asked:
                content = for_browsers(self._images[asked["image"]])
            else:
                part = self._pack.index() if asked["part"] == "index" else self._pack.part(int(asked["part"]))
                content = json.dumps(part).encode()
        except (*UNREADABLE, KeyError) as error:
            self.send({"ticket": asked["ticket"], "error": str(error)})
        else:
            self.send({"ticket": asked["ticket"]}, [content])
