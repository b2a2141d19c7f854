profile: stored
rendering: {size: 64, jpeg_quality: 50, workers: 1}
imagery:
  street: {source: google, url: "http://stand-in.invalid"}
  overhead: {source: google, url: "http://stand-in.invalid"}
  accept_google_terms: true
  max_dollars: 1
models:
  - {backend: random, seed: 3}
  - {backend: constant, letter: B}
  - &paid
    backend: openai
    model: stand-in
    base_url: http://stand-in.invalid/v1
    max_tokens: 90
    temperature: 0.5
    reasoning_effort: low
    detail: high
    extra_body: {seed: 1}
    attempts: 1
    input_price: 1
    output_price: 10
    max_dollars: 5
traces: {teacher: *paid, keep: all, validation_share: 0.001}
student: {name: Tiny, device: cpu, image_size: 32, max_tokens: 4, repetition_penalty: 1.1, limit: 1}
sft: {max_steps: 1, batch_size: 1, warmup: 0, lora: {rank: 1, targets: [v_proj]}}
rl: {max_steps: 1, batch_size: 2, generations: 2, max_tokens: 2, warmup: 0}
failures: {taggers: [*paid]}
probes: {items: 1}
transfer:
  datasets: [{name: Made up, path: questions.csv}]
  lmms_eval: {python: python, tasks: [colours]}
