"""The allow-list: every type that a file can hold.

Tags and field names are the format. When a class changes, change its layout so that it still
builds from the fields that earlier releases wrote; ``tests/saved`` holds such files.
"""

from pgm_ext.persistence.layouts import (
    classifier,
    cluster,
    crf,
    dynamic_networks,
    dynamic_trees,
    factorial_hmm,
    models,
    networks,
    seeds,
    structure,
    values,
)

_WITH_MODELS = (
    classifier,
    cluster,
    crf,
    dynamic_networks,
    dynamic_trees,
    factorial_hmm,
    models,
    networks,
    structure,
)

MODELS = [layout for module in _WITH_MODELS for layout in module.MODELS]
LAYOUTS = MODELS + [layout for module in (*_WITH_MODELS, seeds, values) for layout in module.PARTS]
