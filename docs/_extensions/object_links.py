"""Lets a page link to `reference/cnn.md#cnnrs.CNN.train`, a form that is also plain Markdown."""


def add_targets(app, env):
    for name, entry in env.domains.python_domain.objects.items():
        env.domains.standard_domain.note_hyperlink_target(name, entry.docname, entry.node_id)


def setup(app):
    app.connect("env-updated", add_targets)
