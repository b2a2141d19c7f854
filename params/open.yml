# Builds a benchmark of real photographs that may be shared: Panoramax street views and IGN orthophotos.
# It needs a network, but no key and no money. docs/keys.md explains every key.
profile: open
seed: 0
notebooks: ["01", "02", "03", "04", "09"]

# Both services cover France. For another country, add its places and their `imagery.overhead_by_place`.
places:
  - Paris, France
  - Lyon, France
  - Strasbourg, France
  - Nantes, France
  - Toulouse, France
  - Montpellier, France
  - Bordeaux, France
  - Rennes, France
  - Grenoble, France
  - Lille, France

sampling:
  total: 2000
  max_per_place: 400
  # Coverage is uneven, and whole cities would fill the splits unevenly.
  split_by: strips
  roads_only: true
  fallback_radius_m: 5000

imagery:
  street: panoramax
  overhead: france
  max_requests: 60000
  export: true

models:
  - backend: random
  - backend: constant
    letter: A
  - name: SmolVLM-256M letters
    backend: transformers
    model: HuggingFaceTB/SmolVLM-256M-Instruct
    scoring: letters
    image_size: 256
    limit: 200
