from .camera import NEAR_M
from .canvas import Canvas, polygons_path, rgb, rings_path
from .extract import Features, extract_digest, file_type, geometries, read_tagged_features
from .overhead import draw_overhead
from .places import gather_extracts, read_places
from .roads import Network, is_street, is_tunnel, read_network, read_roads
from .scene import CuedScene, Looks, Scene
from .settings import Cues, Fetching, Seen
from .shapes import Shapes
from .sight import Sight, landmarks
from .sphere import EQUATOR_RADIUS_M, metres_per_degree, unwrap
from .street import StreetView
from .surfaces import sea_polygons

__all__ = [
    "EQUATOR_RADIUS_M",
    "NEAR_M",
    "Canvas",
    "CuedScene",
    "Cues",
    "Features",
    "Fetching",
    "Looks",
    "Network",
    "Scene",
    "Seen",
    "Shapes",
    "Sight",
    "StreetView",
    "draw_overhead",
    "extract_digest",
    "file_type",
    "gather_extracts",
    "geometries",
    "is_street",
    "is_tunnel",
    "landmarks",
    "metres_per_degree",
    "polygons_path",
    "read_network",
    "read_places",
    "read_roads",
    "read_tagged_features",
    "rgb",
    "rings_path",
    "sea_polygons",
    "unwrap",
]
