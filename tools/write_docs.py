"""Writes the parts of the docs that come from the code: `make docs`."""

import collections
import dataclasses
import enum
import importlib
import inspect
import pathlib
import textwrap

import traceonce as to
from traceonce._api.profiler import KernelProfile, Profile
from traceonce._function.function import ConcreteFunction, Function
from traceonce._io.tensorflow import loading  # noqa: F401
from traceonce._io.tensorflow.conversion import registry, unsupported

DOCS = pathlib.Path(__file__).parents[1] / "docs"
MARK = "<!-- `make docs` writes everything below this line. -->\n"
LIBRARIES = (
    "nn",
    "nn.initializers",
    "prob",
    "prob.mcmc",
    "random",
    "data",
    "strings",
    "lookup",
    "extend",
)
PACKAGES = ("", *(f".{name}" for name in LIBRARIES))
RETURNED = (Function, ConcreteFunction, Profile, KernelProfile)


def lists(groups):
    for title, names in groups.items():
        yield f"## {title}"
        yield textwrap.fill(", ".join(f"`{name}`" for name in names), 110)


def supported():
    groups = collections.defaultdict(list)
    for name in to.supported():
        owner, _, member = name.rpartition(".")
        # A distribution, or a family of polynomials, is too small for a section of its own.
        for package in ("scipy.stats", "numpy.polynomial"):
            if owner.startswith(f"{package}."):
                owner, member = package, name.removeprefix(f"{package}.")
        groups[owner].append(member)
    owners = sorted(groups, key=lambda owner: (not owner.startswith("numpy"), owner))
    return lists({owner: groups[owner] for owner in owners})


def tensorflow_ops():
    groups = {"Compiled": [], "Run in Python": []}
    for op, converter in sorted(registry.CONVERTERS.items()):
        if not op.startswith("_"):
            groups["Run in Python" if converter.on_host else "Compiled"].append(op)
    refused = {f"Refused, as each {why}": ops.split() for why, ops in unsupported.REFUSED.items()}
    return lists(groups | refused)


class _Spelled(str):
    __repr__ = str.__str__


def parameters(function):
    """Without annotations, and with no default that would differ from run to run."""

    def plain(parameter):
        default = parameter.default
        if isinstance(default, enum.Enum):
            default = default.value
        elif default is not parameter.empty and (callable(default) or " at 0x" in repr(default)):
            default = _Spelled(getattr(default, "__name__", "..."))
        return parameter.replace(annotation=parameter.empty, default=default)

    given = inspect.signature(function).parameters.values()
    return str(inspect.Signature([plain(each) for each in given if each.name != "self"]))


def own_text(value):
    return inspect.cleandoc(value.__doc__ or "")


def members(kind, described):
    """The public methods and properties, but for those of a base that is described elsewhere."""
    seen = {name for base in described.intersection(kind.__mro__[1:]) for name in dir(base)}
    if dataclasses.is_dataclass(kind):
        yield from (
            f"- `{field.name}`" for field in dataclasses.fields(kind) if field.name[0] != "_"
        )
    for base in kind.__mro__:
        if not base.__module__.startswith("traceonce"):
            continue
        for name, member in vars(base).items():
            member = getattr(member, "__func__", member)
            is_method = inspect.isfunction(member)
            if name[0] != "_" and name not in seen and (is_method or isinstance(member, property)):
                seen.add(name)
                call = parameters(getattr(kind, name)) if is_method else ""
                yield f"- `{name}{call}` {' '.join(own_text(member).split())}".rstrip()


def entry(name, value, described):
    if inspect.isclass(value):
        bases = [base.__name__ for base in value.__bases__ if base in described]
        has_arguments = inspect.isfunction(value.__init__) and value not in RETURNED
        yield f"### `{name}{parameters(value.__init__) if has_arguments else ''}`"
        yield own_text(value) + "".join(f" It is a `{base}`." for base in bases)
        yield "\n".join(members(value, described))
    elif callable(value):
        yield f"### `{name}{parameters(value)}`"
        yield own_text(value)
    else:
        yield f"### `{name}`"


def reference():
    sections = {}
    for package in PACKAGES:
        module = importlib.import_module(f"traceonce{package}")
        named = {name: getattr(module, name) for name in module.__all__}
        sections[f"to{package}"] = {n: x for n, x in named.items() if not inspect.ismodule(x)}
    sections["What functions return"] = {kind.__name__: kind for kind in RETURNED}
    described = {x for named in sections.values() for x in named.values() if inspect.isclass(x)}
    for title, named in sections.items():
        yield f"## {title}"
        for name, value in named.items():
            yield from entry(name, value, described)


PAGES = {"supported.md": supported, "tensorflow-ops.md": tensorflow_ops, "reference.md": reference}


def current_page(name):
    """The page as it should be."""
    head = (DOCS / name).read_text("utf-8").partition(MARK)[0]
    return head + MARK + "".join(f"\n{part}\n" for part in PAGES[name]() if part)


if __name__ == "__main__":
    for page in PAGES:
        (DOCS / page).write_text(current_page(page), "utf-8")
