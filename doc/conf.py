"""Sphinx's settings. `make doc` builds the manual in build/doc."""

import sys
from pathlib import Path

import slimnet

sys.path.insert(0, str(Path(__file__).parent))

project = "slimnet"
release = slimnet.__version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "api_pages",
]

myst_heading_anchors = 3
default_role = "py:obj"
add_module_names = False
toc_object_entries_show_parents = "hide"

# Most arguments take whatever converts to a tensor, which the docstrings say better than `Any`.
autodoc_typehints = "none"
autodoc_preserve_defaults = True
autodoc_member_order = "bysource"
autosummary_generate = False
napoleon_google_docstring = False
napoleon_use_param = napoleon_use_rtype = False
napoleon_custom_sections = [("Attributes", "params_style")]

html_theme = "furo"
html_title = f"slimnet {release}"
html_copy_source = html_show_copyright = False
