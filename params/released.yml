# Regenerates the m2sv paper's tables and figures from the authors' per-item files.
# docs/models.md says how to put your own model beside theirs.
profile: released
notebooks: ["01", "03", "04", "09", "10", "11"]

# An address to download from, a folder laid out like the authors' repository, or "" for the published tables alone.
release: https://raw.githubusercontent.com/YosubShin/m2sv

# Models listed here are asked the 1,000 items of the paper's Table 1, with images from the Hugging Face hub.
models: []
# Answers made elsewhere: CSV files of `id` with a letter or a raw reply.
predictions: []

analysis:
  # The authors' 100-item pilot set is too small to divide into bins.
  min_items: 150
