"""Names are imported at their first use, and a script loads only what it uses."""

import ast
import importlib
import itertools
import json
import pickle
import pydoc
import re
import subprocess
import sys
from pathlib import Path

import pytest

import jaxreg
from jaxreg import estimators
from tests.every_estimator import ALL, name_of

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


# Each script runs in a fork, which has imported what no script can avoid and nothing else.
FORKING = """
import json, os, sys, jax, numpy as np, sklearn.base
rng = np.random.default_rng(0)
X = rng.integers(25, size=(120, 3)) * 1.0
y = np.sin(X[:, 0] / 4) + X[:, 2] / 10 + 0.2 * rng.normal(size=120)
before = set(sys.modules)
curve = lambda params, x: params[0] + params[1] * x[2]
for script in json.loads(sys.argv[1]):
    if os.fork() == 0:
        import jaxreg
        for step in script:
            exec(step)
            print(json.dumps(sorted(set(sys.modules) - before)), flush=True)
        os._exit(0)
    if os.wait()[1]:
        sys.exit(1)
"""
SLOW = (
    "equinox matplotlib optax pandas pyarrow rich typer scipy.stats sklearn.compose "
    "sklearn.metrics sklearn.model_selection sklearn.pipeline jaxreg.cli jaxreg.plot"
)
FAMILIES = {"jaxreg.kernel", "jaxreg.linear", "jaxreg.nonlinear", "jaxreg.tree"}
STEPS = "fit", "save", "load"
needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="it forks")


def families_of(model):
    name = name_of(model)
    if "Tree" in name:
        return {"jaxreg.tree"}
    if name in ("KernelRegression", "Loess"):
        return {"jaxreg.kernel"}
    # A curve's steps and standard errors are those of linear fits.
    return {"jaxreg.linear", *["jaxreg.nonlinear"] * (name == "NonlinearRegression")}


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    """By estimator and step, the modules that its script has imported by then."""
    folder, scripts = tmp_path_factory.mktemp("models"), []
    for model in ALL:
        made = re.sub(r"\b[A-Z]\w+\(", r"jaxreg.\g<0>", re.sub("<func.*?>", "curve", repr(model)))
        path, again = str(folder / name_of(model)), ", model=curve" * ("curve" in made)
        fit = f"model = {made}.fit(X, y); model.predict(X); model.score(X, y)"
        scripts.append([fit, f"jaxreg.save(model, {path!r})"])
        scripts.append([f"jaxreg.load({path!r}{again}).predict(X)"])
    command = [sys.executable, "-c", FORKING, json.dumps(scripts)]
    lines = subprocess.check_output(command, text=True).splitlines()
    keys = itertools.product(map(name_of, ALL), STEPS)
    return {key: set(json.loads(line)) for key, line in zip(keys, lines, strict=True)}


@needs_fork
@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("model", ALL, ids=name_of)
def test_a_script_on_arrays_loads_only_what_it_uses(model, step, loaded):
    modules = loaded[name_of(model), step]
    holds_frames = name_of(model) == "RegressionTreeCV" and step != "fit"  # its tables of results
    assert modules & set(SLOW.split()) <= ({"pandas", "pyarrow"} if holds_frames else set())
    assert ("jaxreg.storage" in modules) == (step != "fit")
    if step == "fit" or name_of(model) not in ("Bagging", "Stacking"):
        assert modules & FAMILIES <= families_of(model)


def test_the_commands_help_loads_no_numerical_library():
    code = """
import sys
from jaxreg.cli.app import app
for words in (["--help"], ["compare", "--help"], ["fit", "--help"]):
    app(words, standalone_mode=False)
print("loaded:", *{"numpy", "jax", "pandas", "sklearn"} & set(sys.modules))
"""
    assert printed_by(code)[-1] == "loaded:"
