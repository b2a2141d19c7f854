"""Whether the colour of walls predicts the answer. With unrelated walls it must not.

    python benchmarks/wall_colours.py [EXTRACT ...] [--junctions 1000]

An oracle is told which building fills each of 48 bearings, in the view and along every arrow. It picks the arrow whose
roofs have the colour of the view's walls most often, beyond the one in eight that do by luck. Where buildings stand
could still sway it, so the control is the same oracle with the walls painted afresh at random, 200 times over. It is
asked about every arm of junctions that have a building along each.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import chi2_contingency

from mapreason import m2sv, stats
from mapreason.osm import Cues, Looks, Scene
from mapreason.osm.camera import Camera, facing_walls
from mapreason.osm.surfaces import BUILDING_COLOURS

SHIPPED = [Path(__file__).parents[1] / f"data/{name}.osm.pbf" for name in ("Helsinki", "test")]
CAMERA, WITHIN_M, COLOURS = Camera(2, 120), 80, len(BUILDING_COLOURS)
CONTROLS = 200
TURNS = np.radians(np.linspace(-59, 59, 48))
RAYS = np.column_stack([np.sin(TURNS), np.cos(TURNS)])


def nearest_buildings(scene: Scene, junction: Any, azimuth: float) -> np.ndarray:
    """The building that each ray meets first, or -1."""
    walls, normals = (
        facing_walls(scene, scene.frame(junction.lat, junction.lng, azimuth), CAMERA),
        RAYS[:, ::-1] * (1, -1),
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        along = -(normals @ walls.start.T) / (normals @ walls.direction.T)
        metres = RAYS @ walls.start.T + along * (RAYS @ walls.direction.T)
    metres[~((along >= 0) & (along <= walls.length) & (metres > 0))] = np.inf
    return np.append(walls.building, -1)[np.column_stack([metres, np.full(len(RAYS), WITHIN_M)]).argmin(axis=1)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("extracts", nargs="*", type=Path, default=SHIPPED)
    parser.add_argument("--junctions", type=int, default=1000, help="the most from one extract")
    options = parser.parse_args()

    random, correct, buildings = np.random.default_rng(0), [], []
    for extract in options.extracts:
        looks = Looks(scene := Scene(extract))
        roofs = looks[Cues().look("map")].buildings.colour
        painted = {x: looks[Cues(wall_colours=x).look("view")].buildings.colour for x in ("matched", "unrelated")}
        buildings.append(np.column_stack([painted["unrelated"], roofs]))
        colours = np.vstack([*painted.values(), random.integers(COLOURS, size=(CONTROLS, len(roofs)))])
        for junction in m2sv.junctions(extract).sample(frac=1, random_state=0).head(options.junctions).itertuples():
            seen = np.array([nearest_buildings(scene, junction, azimuth) for azimuth in junction.azimuths])
            if (seen >= 0).any(axis=1).all():
                both = (seen >= 0)[:, None] & (seen >= 0)  # By view, arrow and bearing.
                agreement = (((colours[:, seen][:, :, None] == roofs[seen]) - 1 / COLOURS) * both).sum(axis=3)
                picks = (agreement + random.random(agreement.shape) * 1e-6).argmax(axis=2)
                correct.append(picks == np.arange(len(seen)))

    clusters = np.repeat(np.arange(len(correct)), [each.shape[1] for each in correct])
    matched, unrelated, *controls = np.hstack(correct)
    print(f"{len(clusters):,} items at {len(correct):,} junctions; chance {len(correct) / len(clusters):.1%}")
    for name, outcomes in {"Matched": matched, "Unrelated": unrelated}.items():
        print("{} walls: {:.1%} ({:.1%} to {:.1%})".format(name, *stats.accuracy(outcomes, clusters)))
    low, middle, high = np.quantile(np.mean(controls, axis=1), [0.025, 0.5, 0.975])
    print(f"Walls painted at random: {middle:.1%}; 95% of {CONTROLS} paintings score from {low:.1%} to {high:.1%}")
    wall, roof = np.concatenate(buildings).T
    p = chi2_contingency(pd.crosstab(wall, roof)).pvalue
    print(
        f"{np.mean(wall == roof):.1%} of {len(wall):,} buildings have one colour for both, and luck gives "
        f"{1 / COLOURS:.1%}. Chi-squared test of independence: p = {p:.2f}"
    )


if __name__ == "__main__":
    main()
