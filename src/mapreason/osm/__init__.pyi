from ._places import gather_extracts
from ._roads import read_roads

__all__ = ["gather_extracts", "read_roads"]
