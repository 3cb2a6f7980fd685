"""The package as a whole: what it imports, and which names it shows."""

import inspect

import pytest
from toys import run_python

import cnnrs

MODULES = [name for name in dir(cnnrs) if inspect.ismodule(getattr(cnnrs, name))]


def test_dir_lists_the_public_names_whatever_has_been_imported():
    assert set(dir(cnnrs)) - set(cnnrs.__all__) <= {"data", "plot", "sklearn"}
    assert {"CNN", "auto", "data", "models", "predictions"} <= set(dir(cnnrs))
    assert run_python("import cnnrs; print(*dir(cnnrs))") == [" ".join(dir(cnnrs))]


@pytest.mark.parametrize("name", MODULES)
def test_dir_of_a_module_lists_only_what_it_exports(name):
    module = getattr(cnnrs, name)
    assert dir(module) == sorted(module.__all__)
    assert all(getattr(module, export).__module__.startswith("cnnrs.") for export in dir(module))


def test_help_works_without_the_extras():
    script = """
        import pydoc, cnnrs
        sys.modules.update(matplotlib=None, sklearn=None)
        print("plot" in dir(cnnrs), "class CNN" in pydoc.plain(pydoc.render_doc(cnnrs)))
    """
    assert run_python(script) == ["False True"]


def test_importing_training_and_predicting_load_no_library_but_numpy():
    script = """
        trained().evaluate(DATA)
        from importlib.metadata import packages_distributions
        loaded = {name.partition(".")[0] for name in sys.modules if not name.startswith("_")}
        print(*sorted(loaded & set(packages_distributions()) - {"cnnrs", "toys"}))
    """
    assert run_python(script) == ["numpy"]
