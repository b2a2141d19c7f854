"""What a camera in the street has on its left and on its right, in words."""

from collections import Counter

import numpy as np

from .._scene.cued import CuedScene
from .street_camera import Camera
from .street_walls import Walls, facing_walls

# In the order of BUILDING_COLOURS.
COLOUR_NAMES = ("red", "yellow", "cream", "blue", "green", "pink", "white", "brown")
TREES, NOTHING = "trees", "open space"
_NEAR_M = 20
# Columns of one half of the picture, from its centre (0) to its edge (1). The middle is the road itself.
_COLUMNS = np.linspace(0.15, 1, 25)


def landmarks(
    scene: CuedScene, lat: float, lng: float, heading: float, *, fov: float, within_m: float
) -> tuple[str, str]:
    """The widest thing in the left and in the right half of a view, such as ("red building", "trees").

    The camera faces `heading` degrees clockwise from true north, and spans `fov` degrees. Each column of its picture
    counts for the nearest wall or tree crown in it within `within_m` metres. A half is open space if under a third of
    its columns hold one. Where a wall's colour is not its roof's, a building is named by what a map does show: whether
    it is near, and whether it is a house with a pitched roof.
    """
    frame, camera = scene.frame(lat, lng, heading), Camera(2, fov)
    rays, normals = _rays(camera)
    walls = facing_walls(scene, frame, camera)
    to_wall = _to_walls(camera, walls)

    trees = scene.trees_in(frame.region(camera.sector(margin_m=4)))
    places = frame.local(trees.points)
    in_crown = (abs(normals @ places.T) < trees.radius) & (places[:, 1] > 1.5)
    to_tree = np.where(in_crown, rays @ places.T, np.inf)

    names = [f"{COLOUR_NAMES[colour]} building" for colour in scene.buildings.colour[walls.building]]
    if scene.look.unrelated_walls:
        nearest_m = np.full(len(scene.buildings.keys), np.inf)
        np.minimum.at(nearest_m, walls.building, np.where(to_wall > 0, to_wall, np.inf).min(axis=0))
        kinds = np.where(scene.buildings.roof_rise[walls.building] > 0, "house", "building")
        near = nearest_m[walls.building] < _NEAR_M
        names = [f"{'near' if is_near else 'far'} {kind}" for is_near, kind in zip(near, kinds, strict=True)]
    names += [*[TREES] * len(places), NOTHING]
    distances = np.column_stack([to_wall, to_tree, np.full(len(rays), within_m)])
    nearest = np.where(distances > 0, distances, np.inf).argmin(axis=1)
    left, right = (_chief([names[each] for each in half]) for half in np.split(nearest, 2))
    return left, right


def nearest_buildings(scene: CuedScene, lat: float, lng: float, heading: float, *, fov: float) -> tuple[float, float]:
    """Metres to the nearest wall in the left and in the right half of the view of `landmarks`, or infinity."""
    camera = Camera(2, fov)
    to_wall = _to_walls(camera, facing_walls(scene, scene.frame(lat, lng, heading), camera))
    left, right = (float(half.min(initial=np.inf, where=half > 0)) for half in np.split(to_wall, 2))
    return left, right


def _rays(camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """Unit vectors along the columns, those of the left half first, and at right angles to each."""
    rays = np.column_stack([np.concatenate([-_COLUMNS, _COLUMNS]), np.full(2 * len(_COLUMNS), camera.focal)])
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    return rays, rays[:, ::-1] * (1, -1)


def _to_walls(camera: Camera, walls: Walls) -> np.ndarray:
    """Metres along each ray to each wall, or infinity where they do not meet."""
    rays, normals = _rays(camera)
    with np.errstate(divide="ignore", invalid="ignore"):
        along = -(normals @ walls.start.T) / (normals @ walls.direction.T)
        to_wall = rays @ walls.start.T + along * (rays @ walls.direction.T)
    return np.where((along >= 0) & (along <= walls.length), to_wall, np.inf)


def _chief(columns: list[str]) -> str:
    """The widest thing in one half. A row of different houses is not open space, though no one house fills much."""
    things = Counter(name for name in columns if name != NOTHING)
    return things.most_common(1)[0][0] if things.total() >= len(columns) / 3 else NOTHING
