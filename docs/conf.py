"""Sphinx configuration."""

import sktop

project = "sktop"
author = "The sktop developers"
copyright = "2026, the sktop developers"
release = sktop.__version__

extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.mathjax"]
exclude_patterns = ["_build"]
default_role = "code"
html_theme = "furo"
html_title = "sktop"

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_member_order = "bysource"
numpydoc_show_class_members = False


def skip_routing(app, what, name, obj, skip, options):
    """Leave out scikit-learn's generated methods, whose docstrings link into its own manual."""
    return True if name == "get_metadata_routing" or name.endswith("_request") else None


def setup(app):
    app.connect("autodoc-skip-member", skip_routing)
