# Builds a benchmark from two small real extracts and evaluates a small real model, on a CPU and with no key.
# docs/keys.md explains every key.
profile: quickstart
seed: 0
# These train a model. `make PROFILE=learning` shows what it learns, and `make ARGS="--only 05,06,07"` tries them here.
on_request: ["05", "06", "07", "12", "15"]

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
    prompt: params/short_prompt.txt
    image_size: 192
  - backend: constant
    letter: B
  # A model that writes out its reasoning takes several seconds an item on a CPU. Notebook 14 needs one:
  # - {name: SmolVLM-256M reasoning, backend: transformers, image_size: 256, repetition_penalty: 1.1, max_tokens: 224}

# The notebooks leave out any group of fewer items.
analysis: {min_bin: 50}

matcher:
  detail: fine
  steps: 350

probes:
  # One for each test junction.
  items: 57
  # Half of the probes, to be quick. Without this key all are run, which is better for a model of your own.
  only: [map_only, other_view, letters, turn_90, view_mirrored,
         matched_walls, no_buildings, no_trees, no_markings, roads_only]
  # The second matcher, which has the other wall colours, trains briefly. Without this it trains as the first.
  twin_steps: 120
  # The matcher is always probed. To add a language model, name its run here, as in ["SmolVLM-256M letters"].
  models: []

# Notebook 14 asks only its two baselines, on three narrow maps, until it has a block. See docs/failures.md.
# locate: {widths_m: [100, 250, 500, 1000, 2000], models: ["SmolVLM-256M reasoning"]}

# Notebook 15 shows the student on the rung that it was taught. To see a model on every rung, name its run here, as in
# ["SmolVLM-256M letters"].
skills: {items: 64, models: []}

# SFT teaches one easy rung, and RL takes only a few steps. params/learning.yml gives both their full length.
traces:
  brief: true
student:
  name: SmolVLM-256M
  model: HuggingFaceTB/SmolVLM-256M-Instruct
  prompt: params/short_prompt.txt
  image_size: 64
  scoring: letters
  batch_size: 16
lessons: {sft: [road], rl: [road], augment: [mirror], copies: 1, examples: 320, test_items: 64}
sft:
  learning_rate: 0.005
  max_steps: 80
  batch_size: 4
  balance: true
  lora: {connector: true, targets: [], rank: 64, alpha: 128, dropout: 0}
  check_every: 80
  validation_limit: 10
rl:
  learning_rate: 0.0001
  warmup: 0
  max_steps: 2
  generations: 2
  batch_size: 2
  accumulation: 4
  drop_ties: true
  balance: true
  temperature: 1.3
  top_p: 1
  max_tokens: 6
  validation_limit: 10

# Notebook 30 asks a new question about the drawn views. docs/tasks.md shows how to add your own.
tasks:
  - name: nearest building
    function: examples/nearest_building.py:task
    by: place
    # Without this key, the task is put to those of the `models` above that write their replies.
    models: [{name: Foot of the wall, backend: python, function: "examples/nearest_building.py:measure"}]
    no_image_control: false

transfer:
  arrow_counts: 6
