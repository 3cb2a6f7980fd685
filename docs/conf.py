"""Sphinx's settings for the manual. `make docs` builds it."""

import sys
from pathlib import Path

import cnnrs

sys.path.append(str(Path(__file__).parent / "_extensions"))

project = "cnnrs"
release = cnnrs.__version__
copyright = "the cnnrs contributors"
extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx_click",
    "sphinx_copybutton",
    "mathml",
    "network_docstrings",
    "object_links",
]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4
smartquotes = False  # They would turn the "--" of an option into a dash.

nb_execution_mode = "force"
nb_execution_in_temp = True
nb_execution_raise_on_error = True
nb_execution_timeout = 300
nb_output_stderr = "remove"  # progress bars

# In a docstring, `name` is code, and is a link if the reference has that name.
default_role = "py:obj"
autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_preserve_defaults = True
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = "cnnrs"
html_math_renderer = "mathml"
html_static_path = ["_static"]
html_css_files = ["style.css"]
html_copy_source = False
copybutton_exclude = ".linenos, .gp, .go"
