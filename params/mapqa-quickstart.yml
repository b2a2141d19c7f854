# Draws map sheets from the shipped extracts, and asks a small real model about them, on a CPU and with no key.
# The model is too small to read a map, so expect it to score at chance. docs/mapqa.md shows how to name a better one.
profile: mapqa-quickstart
benchmark: mapqa
seed: 0

extracts:
  - data/Helsinki.osm.pbf
  - data/test.osm.pbf

# Five hard sheets beside the eight standard ones. The model's `limit` gives it four questions from each of the 13.
sheets: {hard: 5}

models:
  - name: SmolVLM-256M
    backend: transformers
    model: HuggingFaceTB/SmolVLM-256M-Instruct
    # Small images and few of them, so that two cores can do it. A larger model wants tiles of 1,000 pixels or more.
    image_size: 256
    max_images: 5
    max_tokens: 20
    prompt: params/short_answer.txt
    limit: 52
    batch_size: 13
views: [tiles, blind]

analysis:
  parameters_b: {SmolVLM-256M: 0.256}

# Notebook 24 proposes new questions once you name a capable model as `proposer`.
curation:
  # Asked only once people have settled a question. To confirm its culling, add a second, different model.
  blind:
    - name: SmolVLM-256M
      backend: transformers
      model: HuggingFaceTB/SmolVLM-256M-Instruct
      max_tokens: 24
