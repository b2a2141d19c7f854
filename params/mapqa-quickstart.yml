# Draws map sheets from the shipped extracts, and asks a small real model about them, on a CPU and with no key.
# docs/mapqa.md explains these keys.
profile: mapqa-quickstart
benchmark: mapqa
seed: 0

extracts:
  - data/Helsinki.osm.pbf
  - data/test.osm.pbf

# Five hard sheets beside the eight standard ones. The model's `limit` gives it two questions from each of the 13.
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
    limit: 26
  # The same model with `zoom` in place of tiles, which notebook 23 compares. docs/models.md explains it.
  - name: SmolVLM-256M, zoom
    backend: transformers
    model: HuggingFaceTB/SmolVLM-256M-Instruct
    image_size: 256
    max_tokens: 20
    prompt: params/short_answer.txt
    limit: 13
    solver: {name: zoom, max_calls: 2, size: 256}
views: [tiles, downscaled, overview, blind]

analysis:
  parameters_b: {SmolVLM-256M: 0.256}

# docs/studies.md explains these keys. The paper gives 50 examples, and a model that has room for all 30 questions.
curation:
  proposer:
    name: SmolVLM-256M
    backend: transformers
    model: HuggingFaceTB/SmolVLM-256M-Instruct
    image_size: 256
    max_tokens: 96
    repetition_penalty: 1.1
  view: downscaled
  maps: 4
  examples: 10
  # Asked only once people have settled a question. To confirm its culling, add a second, different model.
  blind:
    - name: SmolVLM-256M
      backend: transformers
      model: HuggingFaceTB/SmolVLM-256M-Instruct
      max_tokens: 24
