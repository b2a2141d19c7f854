# The m2sv paper's experiment at its published settings, from sampling to transfer.
# It needs a key, money, and two large GPUs for an estimated 50 to 100 hours, which `rl.vllm` should shorten.
# docs/training.md says where each setting comes from.
# The paper's hosted models and its teacher have been retired (docs/models.md has the dates), so they do not run.
# Nothing is trained until `traces` has a source: settle that before you buy the imagery.
profile: paper
seed: 42

# m2sv-20k: 20,000 junctions in the paper's 32 cities, with Google's imagery. docs/keys.md explains these keys.
places: data/m2sv-cities.txt

sampling:
  total: 20000
  # Above the equal share of 625, so that a city with few panoramas is made up for.
  max_per_place: 820
  items_per_junction: one
  round_to_deg: 30
  # The paper has 10,000 to train on and 10,000 to score, from the same cities. Here no map is in two splits.
  split_by: strips
  train_share: 0.475
  validation_share: 0.025
  test_share: 0.5
  roads_only: true
  # For a place that is a point or, like Tokyo with its islands, vast.
  fallback_radius_m: 10000

rendering:
  # What zoom 19 covers at the equator.
  map_width_m: 192

imagery:
  street: google
  overhead: {source: google, zoom: 19}
  # Google's terms are reported to forbid storing its imagery and using it to test or train models.
  # Nothing runs until you have read them and set this. The key goes in GOOGLE_MAPS_API_KEY.
  accept_google_terms: false
  # 20,000 street views at $7 and 20,000 maps at $2 a thousand.
  max_dollars: 180
  # With Google's imagery, the export is the blueprint alone.
  export: true

# Table 1, on 1,000 items. For its four retired models, `make PROFILE=released` scores the authors' own replies.
# If this run's folder holds their replies, restore their entries to have them scored, with no request.
models:
  - backend: random
  # Retired on 9 March 2026.
  # - name: Gemini-3-Pro (rerun)
  #   limit: 1000
  #   backend: openai
  #   model: gemini-3-pro-preview
  #   base_url: https://generativelanguage.googleapis.com/v1beta/openai
  #   api_key_env: GEMINI_API_KEY
  # Retired on 11 December 2026.
  # - name: GPT-5 (rerun)
  #   limit: 1000
  #   backend: openai
  #   model: gpt-5
  # Retired on 1 December 2026. Another model is reported to answer to its name.
  # - name: Gemini-2.5-Pro (rerun)
  #   limit: 1000
  #   backend: openai
  #   model: gemini-2.5-pro
  #   base_url: https://generativelanguage.googleapis.com/v1beta/openai
  #   api_key_env: GEMINI_API_KEY
  # Retired from DashScope on 10 October 2026. Its weights are open: to serve them yourself, change the last three
  # keys and add its card's `temperature: 1.0` and `extra_body: {top_p: 0.95}`. The paper states no temperature.
  # - name: Qwen3-VL-235B-A22B-Thinking (rerun)
  #   limit: 1000
  #   backend: openai
  #   model: qwen3-vl-235b-a22b-thinking
  #   base_url: https://dashscope-intl.aliyuncs.com/compatible-mode/v1
  #   api_key_env: DASHSCOPE_API_KEY
  - name: Qwen3-VL-8B-Instruct (rerun)
    limit: 1000
    backend: transformers
    model: Qwen/Qwen3-VL-8B-Instruct
    device: cuda
    max_tokens: 4096
    repetition_penalty: 1.1
    batch_size: 32

# The paper trains on Gemini-2.5-Pro's correct traces, and that model is retired. Give a `file` of traces or a `teacher`
# of your own, which is then no longer the paper's experiment. docs/training.md shows how to use the authors' traces.
traces:
  # teacher:
  #   backend: openai
  #   model: gemini-2.5-pro
  #   base_url: https://generativelanguage.googleapis.com/v1beta/openai
  #   api_key_env: GEMINI_API_KEY
  keep: correct

# Table 2, on the whole test split.
student:
  name: Qwen3-VL-8B
  model: Qwen/Qwen3-VL-8B-Instruct
  device: cuda
  max_tokens: 4096
  repetition_penalty: 1.1
  batch_size: 32

sft:
  learning_rate: 0.0002
  warmup: 0.03
  batch_size: 4
  epochs: 4
  # From the authors' scripts; the paper does not say.
  check_every: 50
  patience: 3
  lora: {rank: 64, alpha: 128, dropout: 0.05, targets: [q_proj, k_proj, v_proj, o_proj]}

rl:
  learning_rate: 0.00002
  generation_batch_size: 64
  batch_size: 16
  accumulation: 16
  processes: 2
  max_steps: 550
  # From the authors' scripts; the paper does not say.
  generations: 16
  beta: 0.03
  warmup: 0.02
  weight_decay: 0.01
  temperature: 0.7
  top_p: 0.8
  repetition_penalty: 1.05
  max_tokens: 2048
  # vLLM can draw the replies on the same GPUs, from an environment of its own. See docs/training.md.
  # vllm: true
  # Ours: the checkpoint is chosen on held-out training items.
  check_every: 50
  validation_limit: 500

# Tables 4 and 5, as far as lmms-eval has their tasks.
transfer:
  lmms_eval:
    python: .venv-lmms/bin/python
    wrapper: qwen3_vl
    tasks: [mmmu_val, mme, mmstar, mindcube_full]

analysis:
  min_items: 150
