"""`python docs/api.py` writes `api.md` from the signatures and docstrings."""

import inspect
from pathlib import Path
from typing import Any

import jaxreg

MODULES = ["estimators", "linear", "nonlinear", "kernel", "tree", "ensemble", "selection"]
MODULES += ["losses", "devices", "plot", "datasets"]


class _Shown(str):
    __repr__ = str.__str__


def _call(name: str, function: Any) -> str:
    def plain(parameter: inspect.Parameter) -> inspect.Parameter:
        default = parameter.default
        if callable(default) and default is not parameter.empty:
            default = _Shown(getattr(default, "__name__", f"{type(default).__name__}()"))
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = [
        plain(p) for p in inspect.signature(function).parameters.values() if p.name != "self"
    ]
    return f"{name}{inspect.Signature(parameters)}"


def _summary(item: Any) -> str:
    return " ".join((item.__doc__ or "").split("\n\n")[0].split()).replace("|", "\\|")


def _methods(kind: type) -> str:
    own = (base for base in reversed(kind.__mro__) if base.__module__.startswith("jaxreg"))
    found = {name: item for base in own for name, item in vars(base).items() if name[0] != "_"}
    names = [
        _call(name, item) if inspect.isfunction(item) else name
        for name, item in found.items()
        if (inspect.isfunction(item) or isinstance(item, property)) and not name.startswith("set_")
    ]
    return f"<br>Has {', '.join(f'`{name}`' for name in names)}." if names else ""


def _row(name: str, item: Any) -> str:
    if not inspect.isclass(item):
        return f"| `{_call(name, item)}` | {_summary(item)} |"
    is_built_by_users = item.__module__ == "jaxreg.losses" or hasattr(item, "get_params")
    methods = _methods(item) if item.__module__ != "jaxreg.losses" else ""
    return f"| `{_call(name, item) if is_built_by_users else name}` | {_summary(item)}{methods} |"


def page() -> str:
    lines = ["# API reference", "", "`help()` on any name describes its arguments and attributes."]
    sections = {"jaxreg": (jaxreg, ["save", "load", "enable_cache"])}
    for name in MODULES:
        module = getattr(jaxreg, name)
        sections[module.__name__] = module, module.__all__
    for title, (module, names) in sections.items():
        lines += ["", f"## `{title}`", "", "| Name | About |", "|---|---|"]
        lines += [_row(name, getattr(module, name)) for name in names]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), encoding="utf-8")
