"""Renders formulas as MathML, which browsers draw with no script, so the manual works offline."""

from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml


def visit(translator, node):
    translator.body.append(tex2mathml(node.astext(), as_block=isinstance(node, nodes.math_block)))
    raise nodes.SkipNode


def setup(app):
    app.add_html_math_renderer("mathml", (visit, None), (visit, None))
