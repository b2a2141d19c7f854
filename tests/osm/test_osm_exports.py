"""History files, editors' files and Overpass exports give the map that they end in, or a refusal with the cause."""

import gzip
import re

import osmium
import pytest
from hypothesis import given
from hypothesis import strategies as st
from osm_files import Town

from mapreason import InputError, m2sv, osm
from mapreason._io.files import file_digest
from mapreason.osm import extract_digest, read_tagged_features
from mapreason.osm.extract import read_ways

TOWN = Town()
PLACES = {1: (0, 0), 2: (0, 100), 3: (100, 0), 4: (0, -100), 5: (-100, 0), 6: (20, 20), 7: (40, 20), 8: (40, 40)}
ROAD = '<tag k="highway" v="residential"/>'
WOOD = '<tag k="type" v="multipolygon"/><tag k="natural" v="wood"/>'
BOUNDS = '<bounds minlat="48" minlon="11" maxlat="48.0009" maxlon="11.0001"/>'


def position(point):
    return 'lon="{}" lat="{}"'.format(*TOWN.degrees(*point))


def node(number, more='version="1"', at=None, tags=""):
    return f'<node id="{number}" {position(at or PLACES[number])} {more}>{tags}</node>'


def way(number, refs, more='version="1"', tags=ROAD, placed=False):
    corners = "".join(f'<nd ref="{ref}" {position(PLACES[ref]) * placed}/>' for ref in refs)
    return f'<way id="{number}" {more}>{corners}{tags}</way>'


def relation(more='version="1"', geometry=""):
    return f'<relation id="1" {more}><member type="way" ref="9" role="outer">{geometry}</member>{WOOD}</relation>'


def save(path, *elements, root='osm version="0.6"'):
    text = f"<{root}>{''.join(elements)}</{root.split()[0]}>".encode()
    if path.suffix == ".pbf":
        with osmium.SimpleWriter(str(path)) as writer:
            for each in osmium.FileProcessor(osmium.io.FileBuffer(text, "osm")):
                writer.add(each)
    else:
        path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)
    return path


NODES = [node(number) for number in PLACES]
ARMS = [way(number, (1, number)) for number in (2, 3, 4)]
RING = (6, 7, 8, 6)
CLEAN = [*NODES, *ARMS, way(9, RING, tags=""), relation()]
OVERPASS = 'osm version="0.6" generator="Overpass API 0.7.62"'


def seen(path):
    """The junctions, and what would be drawn."""
    features, boxes = read_tagged_features(path)
    drawn = [(each.id, each.tags, each.geometry.normalize().wkt) for kind in features for each in kind]
    return m2sv.junctions(path)["azimuths"].tolist(), drawn, boxes


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    found = seen(save(tmp_path_factory.mktemp("clean") / "clean.osm", *CLEAN))
    assert [len(arms) for arms in found[0]] == [3] and len(found[1]) == 4
    return found


HISTORIES = {
    "way deleted": [way(5, (1, 5)), way(5, (), 'version="2" visible="false"', tags="")],
    "way retagged": [way(5, (1, 5)), way(5, (1, 5), 'version="2"', tags='<tag k="note" v="gone"/>')],
    "way restored": [way(4, (), 'version="2" visible="false"', tags=""), way(4, (1, 4), 'version="3"')],
    "node moved back": [node(2, 'version="2"', at=(-70, 70)), node(2, 'version="3"')],
    "tree felled": [node(10, at=(9, 9), tags='<tag k="natural" v="tree"/>'), node(10, 'version="2"', at=(9, 9))],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.osh", "a.osm.gz", "a.osh.pbf"])
@pytest.mark.parametrize("case", HISTORIES)
def test_a_history_file_gives_its_last_state_in_any_order(tmp_path, clean, name, case):
    path = save(tmp_path / name, *HISTORIES[case][::-1], *CLEAN)
    assert seen(path) == clean
    # Pictures that were drawn from all its states at once are stored under the plain digest.
    assert extract_digest(path) != file_digest(path)


@pytest.mark.parametrize("case", ["way retagged", "node moved back"])
def test_versions_are_noticed_in_a_pbf_whose_header_is_silent(tmp_path, clean, case):
    assert seen(save(tmp_path / "merged.osm.pbf", *CLEAN, *HISTORIES[case])) == clean


@given(st.lists(st.sampled_from(["north", "east", "deleted"]), min_size=1, max_size=5), st.randoms())
def test_only_the_highest_version_of_a_way_counts(tmp_path_factory, states, random):
    ends = {"north": (1, 2), "east": (1, 3), "deleted": ()}
    versions = [
        way(1, ends[state], f'version="{number}" visible="{str(state != "deleted").lower()}"')
        for number, state in enumerate(states, start=8)
    ]
    random.shuffle(versions)
    found = read_ways(save(tmp_path_factory.mktemp("history") / "a.osh", *versions, *NODES), "highway")
    assert [tuple(each.nodes) for each in found.ways] == [ends[states[-1]]] * (states[-1] != "deleted")


CORNERS = "".join(f"<nd {position(PLACES[ref])}/>" for ref in RING)
EXPORTS = {
    "geom": [
        *(way(n, (1, n), tags=BOUNDS + ROAD, placed=True) for n in (2, 3, 4)),
        relation(geometry=CORNERS).replace("<member", BOUNDS + "<member"),
    ],
    "center": [each.replace(ROAD, f"<center {position((0, 0))}/>{ROAD}") for each in CLEAN],
    "body then skel": [*CLEAN[::-1], way(2, (1, 2), "", tags=""), node(1, "")],
    "count": [*CLEAN, '<count id="0"><tag k="ways" v="4"/></count>'],
    "deleted in an editor": [*CLEAN, way(5, (1, 5), 'action="delete"')],
}


@pytest.mark.parametrize("case", EXPORTS)
def test_exports_read_like_the_plain_file_and_keep_their_digest(tmp_path, clean, case):
    path = save(tmp_path / "export.osm", "<note>ODbL</note>", *EXPORTS[case], root=OVERPASS)
    assert seen(path) == clean and extract_digest(path) == file_digest(path)


def test_a_pbf_with_positions_on_its_ways_needs_no_nodes(tmp_path):
    path, source = tmp_path / "a.osm.pbf", save(tmp_path / "a.osm", *CLEAN)
    with osmium.SimpleWriter(osmium.io.File(str(path), "pbf,locations_on_ways=true")) as writer:
        for each in osmium.FileProcessor(source).with_locations().with_filter(osmium.filter.KeyFilter("highway")):
            writer.add(each)
    assert osm.read_roads(path).equals(osm.read_roads(source))


@pytest.mark.parametrize(
    ("name", "elements", "root", "cause"),
    [
        ("body.osm", [node(1), *ARMS, way(9, RING)], OVERPASS, "out geom;"),
        ("tags.osm", [way(2, ())], OVERPASS, "out geom;"),
        ("unnumbered.osm", [f'<way id="1">{CORNERS}{ROAD}</way>'], OVERPASS, "out geom;"),
        ("ways.osm.pbf", ARMS, 'osm version="0.6"', "without their nodes"),
        ("day.osm", ["<modify>", *CLEAN, "</modify>"], 'osmChange version="0.6"', "apply-changes"),
        ("day.osc.gz", CLEAN, 'osmChange version="0.6"', "apply-changes"),
        ("adiff.osm", ['<action type="create">', *CLEAN, "</action>"], OVERPASS, "apply-changes"),
        ("export.json", [], OVERPASS, "[out:xml]"),
    ],
)
def test_a_file_that_is_no_map_is_refused_with_the_remedy(tmp_path, name, elements, root, cause):
    with pytest.raises(InputError, match=f"{name}.*{re.escape(cause)}"):
        m2sv.junctions(save(tmp_path / name, *elements, root=root))
