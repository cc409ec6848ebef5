# `make docs` builds the site into build/site. It opens from local files, and loads nothing else.
site_name: fovtransforms
site_dir: build/site
use_directory_urls: false
strict: true
exclude_docs: "*.py"
hooks: [docs/site/pages.py]
extra_css: [site/style.css]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, toc.follow]
  palette:
    primary: blue grey

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # The anchors that a forge makes
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false
            extensions: [docs/site/docstrings.py]
            # tests/test_reference.py checks the names, which may share an entry.
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            docstring_section_style: list
            filters: ["!^_"]
            members_order: __all__
            group_by_category: false
            merge_init_into_class: true
            separate_signature: true
            show_signature_annotations: true
            line_length: 80
            show_attribute_values: false
            show_labels: false
            show_root_toc_entry: false
            show_source: false

nav:
  - Start:
      - Home: index.md
      - Tutorial: tutorial.md
      - glossary.md
      - deployment.md
  - Transforms:
      - transforms.md
      - foveation.md
      - warps.md
      - command-line.md
      - eye-tracking.md
  - Data and models:
      - data.md
      - loading.md
      - models.md
      - training.md
      - gaze.md
      - active-vision.md
      - extending.md
  - Robustness:
      - evaluation.md
      - attacks.md
      - diagnostics.md
      - The papers' results: papers.md
  - Measurements:
      - performance.md
      - accuracy.md
      - status.md
  - The project:
      - architecture.md
      - changelog.md
  - API reference:
      - Overview: reference.md
      - reference/fovtransforms.transforms.md
      - reference/fovtransforms.transforms.kornia.md
      - reference/fovtransforms.functional.md
      - reference/fovtransforms.eyetracking.md
      - reference/fovtransforms.datasets.md
      - reference/fovtransforms.models.md
      - reference/fovtransforms.models.active.md
      - reference/fovtransforms.training.md
      - reference/fovtransforms.training.active.md
      - reference/fovtransforms.attacks.md
      - reference/fovtransforms.evaluation.md
      - reference/fovtransforms.experiments.md
      - reference/fovtransforms.core.md
