"""Names are imported at their first use, and a script loads only what it uses."""

import ast
import importlib
import pickle
import pydoc
import subprocess
import sys
from pathlib import Path

import pytest

import jaxreg
from jaxreg import estimators

LAZY = ["jaxreg", "jaxreg.estimators", "jaxreg.ensemble", "jaxreg.selection"]


def printed_by(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_importing_jaxreg_loads_no_library():
    libraries = {"numpy", "jax", "sklearn"}
    code = f"import sys, jaxreg.estimators; print(*{libraries} & set(sys.modules))"
    assert printed_by(code) == []


@pytest.mark.parametrize("name", LAZY)
def test_type_checkers_see_the_names_that_a_program_gets(name):
    package = importlib.import_module(name)
    source = ast.parse(Path(package.__file__).read_text())
    [block] = [statement for statement in source.body if isinstance(statement, ast.If)]
    declared = {}
    exec(compile(ast.Module(block.body, []), name, "exec"), declared)
    del declared["__builtins__"]
    assert set(package.__all__) <= set(declared) <= set(dir(package))
    assert all(getattr(package, key) is value for key, value in declared.items())
    with pytest.raises(AttributeError, match="no attribute 'absent'"):
        package.absent  # noqa: B018


def test_every_estimator_is_a_name_of_jaxreg_with_help_and_pickles():
    names = [name for name in estimators.__all__ if hasattr(getattr(estimators, name), "fit")]
    manual = pydoc.render_doc(jaxreg, renderer=pydoc.plaintext)
    assert len(names) >= 17
    for name in names:
        assert pickle.loads(pickle.dumps(getattr(jaxreg, name))) is getattr(estimators, name)
        assert f"class {name}(" in manual
