# MapQA on the authors' released questions, with the paper's judge. It needs a network, OPENAI_API_KEY and money.
# docs/keys.md explains these keys, and docs/models.md lists the paper's retired models. Check today's prices.
# gpt-4o, which is the judge and the one model left here, is reported to be retired on 14 January 2027.
profile: mapqa
benchmark: mapqa
seed: 0

# An address or a folder. To ask questions of your own, set `questions` to their file.
release: https://raw.githubusercontent.com/Ar-Kareem/mapqa-leaderboard
maps:
  # The 499 questions of the authors' leaderboard. open_release.jsonl has all 11,176.
  file: eval_500.jsonl
  # The paper's largest image is 6,000 pixels a side.
  longest_side: 6000

# A `max_dollars` is for all views together.
models:
  # Retired on 11 December 2026. If this run's folder holds its replies, restore it to have them scored.
  # - name: GPT-5 Mini (rerun)
  #   backend: openai
  #   model: gpt-5-mini
  #   detail: high
  #   input_price: 0.25
  #   output_price: 2
  #   max_dollars: 10
  - name: GPT-4o (rerun)
    backend: openai
    model: gpt-4o
    # Its provider shrinks a larger square to 768 pixels, so that is the size of its tiles unless `tile_size` is set.
    detail: high
    input_price: 2.5
    output_price: 10
    max_dollars: 60
views: [tiles, downscaled, overview, blind]

judge:
  backend: openai
  model: gpt-4o
  temperature: 0
  max_tokens: 300
  input_price: 2.5
  output_price: 10
  max_dollars: 10
calibration:
  # Set this to use the paper's coefficients in place of your own people's verdicts.
  published: false

# docs/keys.md explains these keys.
curation:
  # The paper's proposer was retired on 23 October 2026, so nothing is proposed until you name one of your own.
  # proposer:
  #   backend: openai
  #   model: o4-mini
  #   detail: high
  #   input_price: 1.1
  #   output_price: 4.4
  #   max_dollars: 5
  # 20 maps give up to 600 questions, and each takes two people's time.
  maps: 20
  # A cull is confirmed by a second, different model: add one with your proposer.
  blind:
    - {backend: openai, model: gpt-4o, temperature: 0, input_price: 2.5, output_price: 10, max_dollars: 5}
    # Retired on 11 December 2026.
    # - {backend: openai, model: gpt-5-mini, input_price: 0.25, output_price: 2, max_dollars: 5}
