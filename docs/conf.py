"""Sphinx's settings for `make docs`, which builds the manual and the reference."""

project = html_title = "jmlp"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
templates_path = ["templates"]

default_role = "literal"  # `code` in a docstring reads as it does in Markdown
myst_heading_anchors = 3

# scikit-learn adds these to every estimator, with links into its own manual.
_ADDED = [f"set_{method}_request" for method in ("fit", "partial_fit", "predict", "score")]
autodoc_default_options = {"exclude-members": ",".join(_ADDED)}
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # the Args sections say more than the annotations
autosummary_ignore_module_all = False
napoleon_use_ivar = True
napoleon_use_rtype = False

html_theme = "furo"
html_show_copyright = html_show_sourcelink = html_copy_source = False
