"""The sources that a profile's `imagery.street` and `imagery.overhead` can name, each by its class of settings.

Reading a profile imports the modules that are listed here, so each leaves its slow libraries until `open`.
"""

STREETS = (
    "drawn:Drawn",
    "google_settings:GoogleStreet",
    "open_streets_settings:Panoramax",
    "open_streets_settings:Mapillary",
    "own_panoramas_settings:Folder",
)
OVERHEADS = (
    "drawn:Drawn",
    "google_settings:GoogleOverhead",
    "orthophotos_settings:Orthophotos",
    "orthophotos_settings:GeoTiff",
)
