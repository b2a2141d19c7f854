# Does training on drawings, which are free and exact, help on photographs?
# For one GPU of 24 GB or more, about four hours, and no key. It has not been run on a GPU: see docs/training.md.
# First: mapreason run gpu --dry-run, and on the GPU's machine make check-gpu.
profile: gpu
seed: 0
notebooks: ["01", "02", "05", "06", "07"]

# These come with the repository, so no map server can hold up a rented GPU. They have few junctions: for a stronger
# experiment, add .osm.pbf files of your own, or name `places`.
extracts:
  - data/Helsinki.osm.pbf
  - data/test.osm.pbf

sampling: {train_share: 0.6, validation_share: 0.1, test_share: 0.3}

rendering:
  # The ground that the authors' maps cover.
  map_width_m: 192
  # As in photographs, the two images differ in what comes and goes.
  cues: {parked_cars: 0.5, shadows: true, changes: 0.1}

# No trace is learned. Notebook 05 keeps the authors' test junctions out of training.
traces:
  brief: true
  avoid: https://raw.githubusercontent.com/YosubShin/m2sv

student:
  name: Qwen3-VL-4B
  model: Qwen/Qwen3-VL-4B-Instruct
  # For a plan that is made where the model's config cannot be fetched.
  parameters_b: 4.4
  device: cuda
  prompt: params/short_prompt.txt
  image_size: 448
  # By the likeliest letter, so that learning the form of a reply earns nothing.
  scoring: letters
  batch_size: 8

lessons:
  # SFT learns the right letter alone, so every turned, mirrored and relettered copy is an example too.
  traces: false
  augment: [turn, mirror, letters]
  copies: 23
  # The 1,000 items of the paper's Table 1, with their images from the Hugging Face hub.
  photographs: https://raw.githubusercontent.com/YosubShin/m2sv

# A trial lowers each batch_size if it must, and a step keeps its examples.
sft:
  learning_rate: 0.0002
  max_steps: 500
  max_hours: 1.25
  batch_size: 16
  balance: true
  lora: {rank: 32, alpha: 64, connector: true}
  check_every: 50
  validation_limit: 200

rl:
  learning_rate: 0.00002
  max_steps: 300
  max_hours: 2
  generations: 8
  batch_size: 16
  accumulation: 2
  drop_ties: true
  balance: true
  temperature: 1
  top_p: 1
  max_tokens: 16
  check_every: 50
  validation_limit: 200
