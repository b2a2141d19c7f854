"""Looking for a real panorama at the junctions that sampling considers."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from ..._core.http import UnavailableError, concurrently

if TYPE_CHECKING:
    from .._imagery.source import Camera, StreetSource

CAMERA_FILTERS = ["no_panorama", "lookup_failed"]


class CameraSearch:
    """Marks the rows of `found` that have no panorama as `dropped`. `failures` says why look-ups failed."""

    def __init__(self, found: pd.DataFrame, street: "StreetSource", within_m: float, threads: int) -> None:
        self._found, self._street, self._within_m, self._threads = found, street, within_m, threads
        self._cameras: dict[Any, Camera] = {}
        self.failures: list[str] = []

    def has_camera(self, rows: list[Any]) -> list[bool]:
        new = [row for row in rows if row not in self._cameras]
        points = self._found.loc[new, ["lat", "lng"]].to_numpy().tolist()
        fates = []
        for row, reply in zip(
            new, concurrently(self._nearest, points, self._threads, "Finding panoramas"), strict=True
        ):
            if isinstance(reply, UnavailableError):
                self.failures.append(str(reply))
                fates.append("lookup_failed")
            elif reply is None:
                fates.append("no_panorama")
            else:
                self._cameras[row] = reply
                fates.append("")
        self._found.loc[new, "dropped"] = fates
        return [row in self._cameras for row in rows]

    def _nearest(self, point: list[float]) -> "Camera | None":
        return self._street.nearest(point[0], point[1], self._within_m)

    def placed(self, blueprint: pd.DataFrame) -> pd.DataFrame:
        """The blueprint with each item's camera where its junction's panorama was taken."""
        points = self._found.loc[list(self._cameras), ["lat", "lng"]].itertuples(index=False, name=None)
        at = dict(zip(points, self._cameras.values(), strict=True))
        junctions = list(zip(blueprint["lat"], blueprint["lng"], strict=True))
        return blueprint.assign(
            sv_pano_id=[at[each].id for each in junctions],
            sv_lat=[at[each].lat for each in junctions],
            sv_lng=[at[each].lng for each in junctions],
            sv_distance_m=[round(at[each].metres_from(*each), 3) for each in junctions],
        )
