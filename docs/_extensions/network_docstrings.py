"""Gives `models.resnet18` and its like the docstrings that follow their definitions.

They are instances, and autodoc looks for such a docstring only in the module that it documents.
"""

from sphinx.pycode import ModuleAnalyzer

from cnnrs.models import Network


def use_own_docstring(app, what, name, value, options, lines):
    if isinstance(value, Network):
        lines[:] = ModuleAnalyzer.for_module(Network.__module__).find_attr_docs()["", value.name]


def setup(app):
    app.connect("autodoc-process-docstring", use_own_docstring)
