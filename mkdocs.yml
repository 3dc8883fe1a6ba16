site_name: pgm_ext
theme: readthedocs
strict: true

# Links to the notebooks leave this folder. tests/test_docs.py checks every link instead.
validation:
  links:
    not_found: info

exclude_docs: |
  *.py
  __pycache__/

not_in_nav: /benchmarks/*.md

markdown_extensions: [fenced_code, tables]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
            extensions: [docs/inherited_options.py]
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - coming-from.md
  - Inference:
      - engines.md
      - choosing-an-engine.md
      - exact-inference.md
      - most-probable-state.md
      - constraints.md
      - whole-tables.md
      - sampling.md
      - free-energies.md
      - bounds.md
      - beam-search.md
  - Models:
      - models.md
      - factorial-hmm.md
      - dynamic-networks.md
      - sequences.md
      - disaggregation.md
      - grids.md
      - dynamic-trees.md
      - position-encoding-trees.md
      - random-fields.md
      - rbm.md
      - deformable-crf.md
      - classifier.md
      - learning.md
      - learning-networks.md
  - Structure and clustering:
      - edit-distance.md
      - structure-search.md
      - dependency-structure.md
      - clustering.md
      - tracking.md
  - In practice:
      - input.md
      - uai-files.md
      - saving.md
      - parallel.md
      - building.md
      - extending.md
      - architecture.md
      - benchmarks.md
  - api.md
