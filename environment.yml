# The same environment as `make`, for conda users. Packages come through pip because conda-forge's trl predates GRPO.
name: mapreason
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .[dev]
