# Asks about every panorama in a folder of your own, and scores models on those photographs and on their drawn twins.
# No photograph ships with the project, so say where yours are, and an OpenStreetMap extract of the same streets:
#   mapreason run cambridge --set extracts=town.osm.pbf "imagery.street={source: folder, path: panoramas}"
# The stored notebook 16 is from 135 panoramas of Cambridge (UK). docs/photographs.md explains the run.
profile: cambridge
seed: 0
notebooks: ["01", "02", "04", "16"]

sampling:
  at: cameras

models:
  - backend: random
  # Add your own here. To ask a hosted one about the twins and controls too, name it in `probes.photographs`.

matcher:
  detail: fine
  steps: 350
