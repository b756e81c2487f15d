"""Every public name has a full docstring, whose examples run."""

import ast
import doctest
import importlib
import inspect
import re
import textwrap

import matplotlib.pyplot as plt
import pytest

MODULES = ["jmlp"] + [
    f"jmlp.{name}"
    for name in ("layers", "heads", "convert", "sklearn", "diagnostics", "perceptron", "plot")
]


def public_items(module):
    """The functions and classes in `__all__`, or else those that the module defines."""
    own = [name for name, item in vars(module).items() if inspect.getmodule(item) is module]
    items = {name: getattr(module, name) for name in getattr(module, "__all__", own)}
    return {name: item for name, item in items.items() if callable(item) and name[0] != "_"}


PUBLIC = {
    f"{module}.{name}": item
    for module in MODULES
    for name, item in public_items(importlib.import_module(module)).items()
}


def faults(item):
    """What a Google-style docstring lacks, or has wrong."""
    summary, *rest = re.split(r"^(\w+):$", inspect.cleandoc(item.__doc__ or ""), flags=re.M)
    sections = dict(zip(rest[::2], rest[1::2], strict=True))

    def entries(section):
        lines = re.findall(r"^    (\*{0,2}\w[\w, *]*):", sections.get(section, ""), re.M)
        return {name for line in lines for name in re.findall(r"\w+", line)}

    is_class = inspect.isclass(item)
    if is_class and issubclass(item, BaseException):  # users catch these, and never build them
        parameters = {}
    else:
        parameters = inspect.signature(item).parameters
    described = entries("Args") | (entries("Attributes") if is_class else set())
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    source = ast.parse(textwrap.dedent(inspect.getsource(item)))
    raises = not is_class and any(isinstance(node, ast.Raise) for node in ast.walk(source))
    returns = not is_class and inspect.signature(item).return_annotation is not None

    found = [f"no entry for {name}" for name in parameters if name not in described]
    if not takes_any:
        found += [f"no parameter {name}" for name in entries("Args") if name not in parameters]
    needed = {"Returns": returns, "Raises": raises}
    found += [f"no {name}" for name, need in needed.items() if need and name not in sections]
    found += ["no summary"] * (not summary.strip())
    found += ["no example"] * (">>>" not in sections.get("Examples", ""))
    return [fault for fault in found if not fault.startswith("no entry for _")]


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_has_a_full_docstring(name):
    assert faults(PUBLIC[name]) == []


def test_a_poor_docstring_is_found_out():
    def function(new) -> int:
        """
        Args:
            old: It was renamed.
        """
        raise ValueError(new)

    assert faults(function) == [
        "no entry for new",
        "no parameter old",
        "no Returns",
        "no Raises",
        "no summary",
        "no example",
    ]


@pytest.mark.parametrize("name", PUBLIC)
def test_the_examples_of_a_public_name_run(name, tmp_path, monkeypatch):
    """Each starts with nothing imported, so that a reader can paste it."""
    if name == "jmlp.convert.from_torch":
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    for test in doctest.DocTestFinder().find(PUBLIC[name], name, globs={"__name__": "__main__"}):
        runner.run(test)
    plt.close("all")
    assert not runner.failures
