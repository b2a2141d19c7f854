from ._audit import audit
from ._blueprint import read_blueprint, write_blueprint
from ._dataset import build_dataset, read_dataset
from ._geometry import symmetry
from ._imagery import RenderedImagery
from ._junctions import junctions
from ._sampling import sample
from ._settings import Rendering, Sampling
