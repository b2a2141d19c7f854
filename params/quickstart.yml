# Builds a benchmark from two small real extracts and evaluates a small real model, on a CPU and with no key.
# docs/profiles.md explains every key.
profile: quickstart
seed: 0

extracts:
  - data/Helsinki.osm.pbf
  - data/test.osm.pbf

models:
  - backend: random
  - backend: constant
    letter: A
  - name: SmolVLM-256M letters
    backend: transformers
    model: HuggingFaceTB/SmolVLM-256M-Instruct
    scoring: letters
    image_size: 256
    limit: 24
  - name: SmolVLM-256M reasoning
    backend: transformers
    model: HuggingFaceTB/SmolVLM-256M-Instruct
    scoring: generate
    image_size: 256
    repetition_penalty: 1.1
    max_tokens: 128
    limit: 4

probes:
  items: 100
  # The matcher is always probed. To add a language model, name its run here, as in ["SmolVLM-256M letters"].
  models: []
