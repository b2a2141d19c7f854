# The m2sv paper's experiment at its published settings, on the authors' items and images.
# It needs two large GPUs for about two days, and API keys. docs/training.md says where each setting comes from.
profile: paper
seed: 42

release: https://raw.githubusercontent.com/YosubShin/m2sv
hub:
  dataset: yosubshin/m2sv-20k

# Table 1. The authors' own runs of these models are shown too. Providers rename and retire models: check each name.
models:
  - backend: random
  - name: Gemini-3-Pro (rerun)
    backend: openai
    model: gemini-3-pro-preview
    base_url: https://generativelanguage.googleapis.com/v1beta/openai
    api_key_env: GEMINI_API_KEY
  - name: GPT-5 (rerun)
    backend: openai
    model: gpt-5
  - name: Gemini-2.5-Pro (rerun)
    backend: openai
    model: gemini-2.5-pro
    base_url: https://generativelanguage.googleapis.com/v1beta/openai
    api_key_env: GEMINI_API_KEY
  - name: Qwen3-VL-235B-A22B-Thinking (rerun)
    backend: openai
    model: qwen3-vl-235b-a22b-thinking
    base_url: https://dashscope-intl.aliyuncs.com/compatible-mode/v1
    api_key_env: DASHSCOPE_API_KEY
  - name: Qwen3-VL-8B-Instruct (rerun)
    backend: transformers
    model: Qwen/Qwen3-VL-8B-Instruct
    device: cuda
    max_tokens: 4096
    repetition_penalty: 1.1
    batch_size: 32

# Gemini-2.5-Pro's correct traces.
traces:
  source: hub
  dataset: yosubshin/m2sv-sft-11k
  keep: correct

# Table 2, on all 10,000 validation items.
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
