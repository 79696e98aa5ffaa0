"""Every public name says what it takes and returns, and stands in the reference."""

import importlib
import inspect
import re
from annotationlib import Format
from functools import cached_property
from pathlib import Path
from typing import TypeAliasType

import pytest

REFERENCE = "\n".join(
    page.read_text(encoding="utf-8") for page in (Path(__file__).parents[1] / "docs/reference").glob("*.md")
)
MODULES = ["", ".testing", ".sklearn", ".io.write", ".study.generators", ".study.metrics"]
# A docstring says what is returned in a section, with the verb, or by opening with that thing: "The edges".
RETURNS = re.compile(
    r"\A(A|An|The|This|These|Each|Every|For each|Whether|What|Which|Why|Where|How|Yield)\b|\b[Rr]eturn"
)


def list_public_names():
    for module in map(importlib.import_module, ("gti_framework" + name for name in MODULES)):
        defined_names = [
            name
            for name, value in vars(module).items()
            if getattr(value, "__module__", 0) == module.__name__ and not isinstance(value, TypeAliasType)
        ]
        for name in getattr(module, "__all__", defined_names):
            if not name.startswith("_"):
                yield pytest.param(module, name, id=f"{module.__name__}.{name}")


def is_project_object(value):
    return (inspect.isfunction(value) or inspect.isclass(value)) and value.__module__.startswith("gti_")


def list_documented_names(text):
    """The names that the sections of a NumPy docstring list and describe."""
    headers = re.findall(r"^(\**\w+(?:, \**\w+)*)(?: : .*)?\n    \S", inspect.cleandoc(text or ""), re.M)
    return {name for header in headers for name in re.findall(r"\w+", header)}


def find_undocumented_parameters(function, text):
    if not text:
        return ["a docstring"]
    signature = inspect.signature(function, annotation_format=Format.STRING)
    undocumented = [
        name
        for name in signature.parameters
        if name not in ("self", "cls") and name not in list_documented_names(text) and f"`{name}`" not in text
    ]
    return undocumented + ["what it returns"] * (
        signature.return_annotation != "None" and not RETURNS.search(text)
    )


def find_undocumented_members(cls):
    bases = list(filter(is_project_object, cls.__mro__))
    text = "\n".join(inspect.cleandoc(base.__doc__ or "") for base in bases)
    # A dataclass without a docstring is given its signature as one.
    undocumented = ["a docstring"] * (not cls.__doc__ or cls.__doc__.startswith(f"{cls.__name__}("))
    if is_project_object(cls.__init__) and cls.__init__.__code__.co_filename != "<string>":
        undocumented += find_undocumented_parameters(cls.__init__, text)
    names = {
        name for base in bases for name in [*vars(base), *inspect.get_annotations(base, format=Format.STRING)]
    }
    names |= {
        name
        for base in bases
        for name in re.findall(r"\bself\.(\w+)(?=(?:, self\.\w+)* = )", inspect.getsource(base))
    }
    for name in sorted(
        name for name in names - list_documented_names(text) if not name.startswith(("_", "model_", "set_"))
    ):
        member = inspect.getattr_static(cls, name, None)
        if isinstance(member, property | cached_property):
            undocumented += [name] * (not inspect.getdoc(getattr(cls, name)))
        elif inspect.isroutine(member):
            method = getattr(cls, name)
            undocumented += [
                f"{name}: {item}" for item in find_undocumented_parameters(method, inspect.getdoc(method))
            ]
        else:
            undocumented.append(name)
    return undocumented


@pytest.mark.parametrize(("module", "name"), list(list_public_names()))
def test_public_name_is_documented_and_in_the_reference(module, name):
    value = getattr(module, name)
    if not is_project_object(value):
        # A type alias cannot hold a docstring, so that of its module describes it.
        assert name in list_documented_names(module.__doc__)
        assert f".. automodule:: {module.__name__}\n" in REFERENCE
        return
    assert (
        find_undocumented_members(value)
        if inspect.isclass(value)
        else find_undocumented_parameters(value, inspect.getdoc(value))
    ) == []
    module_directive = f".. automodule:: {module.__name__}\n   :members:\n"
    has_members = inspect.isclass(value) and not issubclass(value, Exception)
    name_directive = f":: {module.__name__}.{name}\n" + "   :members:\n" * has_members
    assert module_directive in REFERENCE or name_directive in REFERENCE
