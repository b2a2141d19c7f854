# Draws map sheets from the shipped extracts, and asks a small real model about them, on a CPU and with no key.
# docs/mapqa.md explains these keys.
profile: mapqa-quickstart
benchmark: mapqa
seed: 0

extracts:
  - data/Helsinki.osm.pbf
  - data/test.osm.pbf

models:
  - name: SmolVLM-256M
    backend: transformers
    model: HuggingFaceTB/SmolVLM-256M-Instruct
    # Small images and few of them, so that two cores can do it. A larger model wants tiles of 1,000 pixels or more.
    image_size: 256
    max_images: 5
    max_tokens: 20
    prompt: params/short_answer.txt
    limit: 24
views: [tiles, downscaled, overview, blind]

analysis:
  parameters_b: {SmolVLM-256M: 0.256}
