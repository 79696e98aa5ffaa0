"""Sphinx's settings. Build the site with ``sphinx-build docs site``."""

import importlib.metadata
import inspect
from annotationlib import Format
from functools import partial

# autodoc would evaluate deferred annotations, whose names may be imported only for type checking.
inspect.signature = partial(inspect.signature, annotation_format=Format.FORWARDREF)

project = html_title = "gti-framework"
release = importlib.metadata.version(project)

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False

# Headings get GitHub's anchors, so that one link serves the repository and the site.
myst_heading_anchors = 3
# It would turn a flag's two hyphens into a dash.
smartquotes = False

default_role = "literal"
autodoc_default_options = {
    "show-inheritance": True,
    # The class `Options` is listed once, and scikit-learn describes the methods that it adds.
    "exclude-members": "Options, model_config, set_fit_request, set_score_request",
}
autodoc_member_order = "bysource"
# The docstrings give the types, with their shapes.
autodoc_typehints = "none"
autodoc_preserve_defaults = True
add_module_names = False
toc_object_entries_show_parents = "hide"
napoleon_google_docstring = False
napoleon_use_param = napoleon_use_rtype = False
napoleon_custom_sections = [("Attributes", "params_style")]
