"""Where an item's map and street view come from.

The lists below name, by their classes of settings, the sources that `imagery.street` and `imagery.overhead` can
choose. Reading a profile imports their modules, so each imports its slow libraries only where it uses them.
"""

STREETS = (
    "base:Drawn",
    "google:GoogleStreet",
    "panoramas:Panoramax",
    "panoramas:Mapillary",
    "panoramas:Folder",
)
OVERHEADS = (
    "base:Drawn",
    "google:GoogleOverhead",
    "orthophotos:Orthophotos",
    "orthophotos:GeoTiff",
)
