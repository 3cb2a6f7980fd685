"""Every public callable is documented, and the examples in the docstrings run.

Each example starts with no names, in a scratch copy of the folder that test_docs.py describes.
"""

import dataclasses
import doctest
import functools
import importlib
import inspect
import re
import shutil
from pathlib import Path

import pytest

import cnnrs


def members(owner):
    """Yield the public names that cnnrs defines in a module or a class, with their values."""
    for name in dir(owner):
        if name.startswith("_") and name != "__call__":
            continue
        value = getattr(owner, name, None)
        value = property(value.func) if isinstance(value, functools.cached_property) else value
        if (getattr(getattr(value, "fget", value), "__module__", None) or "").startswith("cnnrs"):
            yield f"{owner.__name__}.{name}", value
            if inspect.isclass(value):
                yield from members(value)


MODULES = [cnnrs, *filter(inspect.ismodule, (getattr(cnnrs, name) for name in dir(cnnrs)))]
PUBLIC = {name: value for module in MODULES for name, value in members(module)}


def section(docstring, *titles):
    """Return the lines under these titles of a docstring in Google's style."""
    pattern = rf"^(?:{'|'.join(titles)}):\n((?: .*\n?)+)"
    return "".join(re.findall(pattern, docstring, re.M))


def test_the_search_finds_every_kind_of_name():
    kinds = {"CNN.train", "CNN.loadModel", "CNN.frozen", "Evaluation.confusion", "Network.__call__"}
    assert kinds | {"Dataset.load", "cnnrs.optim.SGD", "cnnrs.auto.choose"} <= set(PUBLIC)


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_documents_its_arguments_and_result(name):
    value = PUBLIC[name]
    docstring = inspect.cleandoc(value.__doc__ or "")
    # A dataclass or a named tuple without a docstring is given its signature as one.
    assert docstring and not docstring.startswith(name.split(".")[-1] + "(")
    if inspect.isclass(value) and not issubclass(value, Exception):
        arguments = set(inspect.signature(value).parameters)
        # A dataclass need not repeat the fields that it inherits.
        is_record = dataclasses.is_dataclass(value)
        bases = [base for base in value.__mro__[1:] if is_record and base is not object]
        docstring = "\n\n".join([docstring, *(inspect.getdoc(base) or "" for base in bases)])
        listed = section(docstring, "Args", "Attributes")
    elif inspect.isroutine(value):
        signature, listed = inspect.signature(value), section(docstring, "Args")
        arguments = set(signature.parameters) - {"self"}
        returns = signature.return_annotation not in (None, "None")
        assert section(docstring, "Returns", "Yields") or not returns
    else:
        return
    described = set(re.findall(r"^    \**(\w+): \S", listed, re.M))
    assert {name for name in arguments if not name.startswith("_")} <= described
    assert inspect.isclass(value) or described <= arguments


def examples():
    package = Path(cnnrs.__file__).parent
    for file in sorted(package.rglob("*.py")):
        if ">>>" in file.read_text(encoding="utf-8"):
            name = ".".join(file.relative_to(package.parent).with_suffix("").parts)
            module = importlib.import_module(name.removesuffix(".__init__"))
            yield from (
                test for test in doctest.DocTestFinder().find(module, globs={}) if test.examples
            )


@pytest.mark.parametrize("example", list(examples()), ids=lambda example: example.name)
def test_an_example_runs(example, sample_files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(sample_files, tmp_path / "example"))
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert runner.run(example, out=(report := []).append).failed == 0, "".join(report)
