"""The package as a whole: what it imports, and that it explains itself."""

import inspect

from toys import run_python

import cnnrs
from cnnrs import datasets, errors, models, optim


def own_names(owner):
    """Yield the public functions, classes and properties that cnnrs defines in `owner`."""
    for name in getattr(owner, "__all__", dir(owner)):
        value = getattr(owner, name)
        home = getattr(getattr(value, "fget", getattr(value, "func", value)), "__module__", "")
        if not name.startswith("_") and home.startswith("cnnrs"):
            yield f"{owner.__name__}.{name}", value
            if inspect.isclass(value):
                yield from own_names(value)


def test_every_public_name_has_a_docstring():
    named = dict(
        n for module in (cnnrs, datasets, errors, models, optim) for n in own_names(module)
    )
    assert {"CNN.predict", "CNN.frozen", "Evaluation.confusion", "cnnrs.optim.SGD"} <= set(named)
    # A dataclass without a docstring is given its signature as one.
    docs = {name: value.__doc__ or "" for name, value in named.items()}
    assert [n for n, doc in docs.items() if not doc or doc.startswith(n.split(".")[-1] + "(")] == []


def test_importing_training_and_predicting_load_no_library_but_numpy():
    script = """
        trained().evaluate(DATA)
        from importlib.metadata import packages_distributions
        loaded = {name.partition(".")[0] for name in sys.modules if not name.startswith("_")}
        print(*sorted(loaded & set(packages_distributions()) - {"cnnrs", "toys"}))
    """
    assert run_python(script) == ["numpy"]
