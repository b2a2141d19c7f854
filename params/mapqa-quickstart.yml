# Draws map sheets from the shipped extracts, and asks a small real model about them, on a CPU and with no key.
# docs/mapqa.md explains these keys.
profile: mapqa-quickstart
benchmark: mapqa
seed: 0

extracts:
  - data/Helsinki.osm.pbf
  - data/test.osm.pbf
