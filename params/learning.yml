# Measures on two CPU cores what SFT and GRPO teach a real model to see, in a place that it never saw.
# It takes about half an hour. docs/results.md has the result.
profile: learning
seed: 0
notebooks: ["01", "02", "05", "06", "07", "12", "15"]

extracts:
  - data/Helsinki.osm.pbf
  - data/test.osm.pbf

sampling:
  # These shares give Helsinki to training, and the suburb to the test.
  split_by: place
  train_share: 0.4
  validation_share: 0
  test_share: 0.6
  # The experiment's items were fixed before its final run, and are chosen by their ids. These two keep them the same.
  # The student is never shown an id. Leave both out of a profile of your own.
  min_building_share: 0
  numbered_arms: true

# No trace is learned here. Training takes from notebook 05 only which junctions are set aside for validation.
traces: {brief: true, validation_share: 0.15}

student:
  name: SmolVLM-256M at 64 px
  model: HuggingFaceTB/SmolVLM-256M-Instruct
  prompt: params/short_prompt.txt
  image_size: 64
  scoring: letters
  batch_size: 16
  limit: 120

lessons:
  sft: [road]
  rl: [road]
  augment: [mirror]
  copies: 1
  test_items: 600
  # Notebook 07 sets this run beside these, which are the same with another seed. To make the first:
  # mapreason run learning --only 01,02,05,06,07 --set profile=learning-seed-1 seed=1
  other_seeds: [learning-seed-1, learning-seed-2]

# SFT runs to its end, and RL starts from the checkpoint that does best on the validation junctions.
sft:
  learning_rate: 0.005
  max_steps: 128
  batch_size: 4
  balance: true
  lora: {connector: true, targets: [], rank: 64, alpha: 128, dropout: 0}
  check_every: 32
  keep_all: true
  patience: null

rl:
  learning_rate: 0.0007
  warmup: 0.1
  max_steps: 48
  # One pair of replies in each pass, so that a pair that ties costs no pass.
  generations: 2
  batch_size: 2
  accumulation: 16
  drop_ties: true
  balance: true
  beta: 0
  temperature: 1.3
  top_p: 1
  max_tokens: 6
  check_every: 24

# Notebook 12 asks the lesson again with its two options in the other order.
transfer: {swapped_sides: 80}

# Who climbs the ladder in notebook 15, beside the student's three variants.
models:
  - backend: random
  - name: SmolVLM-256M at 256 px
    backend: transformers
    model: HuggingFaceTB/SmolVLM-256M-Instruct
    scoring: letters
    image_size: 256
    limit: 54
skills: {items: 96, variants: true}
