"""Imports run one way, with no circle, and each kind of knowledge stays in its place."""

import ast
import re
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src"
LAYERS = [
    "kernels",
    "core",
    "inputs",
    "methods",
    "results",
    "io",
    "reports",
    "metrics operators scenes",
    "api video",
    "cli napari __main__ __init__",
]
HEIGHTS = {name: height for height, names in enumerate(LAYERS) for name in names.split()}
SOURCES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts): path.read_text("utf-8")
    for path in SOURCE.rglob("*.py")
}


def imported_names(module, text):
    """Every dotted name that a module imports, anywhere in it and in any way."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            yield from (f"{origin}.{alias.name}" for alias in node.names)


def home(name):
    """The module that a dotted name lies in."""
    found = [module for module in (name, f"{name}.__init__") if module in SOURCES]
    return found[0] if found else home(name.rpartition(".")[0])


def imports(sources):
    return {
        module: {home(name) for name in imported_names(module, text) if name.split(".")[0] == "bayesmorph"}
        for module, text in sources.items()
    }


def climbs(sources):
    """A package that is in no layer raises KeyError."""
    heights = {module: HEIGHTS[module.split(".")[1]] for module in SOURCES | sources}
    graph = imports(sources)
    return [(low, high) for low in graph for high in graph[low] if heights[high] > heights[low]]


def test_imports_run_one_way():
    assert climbs(SOURCES) == []


@pytest.mark.parametrize(
    "line",
    [
        "import bayesmorph.cli",
        "import bayesmorph",
        "from bayesmorph import segment",
        "from bayesmorph import io",
        "from ..results.result import Result",
        "from .. import methods",
        "def later():\n    import bayesmorph.io.reading as reading",
    ],
)
def test_a_climb_is_seen(line):
    assert climbs({"bayesmorph.core.new": line})


def test_a_package_needs_a_layer():
    with pytest.raises(KeyError, match="unplaced"):
        climbs({"bayesmorph.unplaced.new": ""})


def test_no_modules_import_each_other():
    graph = imports(SOURCES)
    TopologicalSorter(graph).prepare()
    graph["bayesmorph.results.verbs"].add("bayesmorph.results.result")
    with pytest.raises(CycleError):
        TopologicalSorter(graph).prepare()


def users_of_retired_code(sources):
    retired = "bayesmorph.methods.retired."
    return {
        module
        for module, imported in imports(sources).items()
        if not module.startswith(retired) and any(name.startswith(retired) for name in imported)
    }


def test_only_the_loader_imports_what_old_files_need():
    assert users_of_retired_code(SOURCES) == {"bayesmorph.results.storage"}
    assert users_of_retired_code({"bayesmorph.methods.auto.new": "from ..retired import version_1"})


def test_only_codegen_touches_the_compiler():
    touching = {
        module.rpartition(".")[0]
        for module, text in SOURCES.items()
        if any(name.split(".")[0] in ("numba", "llvmlite") for name in imported_names(module, text))
    }
    assert touching - {"bayesmorph.napari"} == {"bayesmorph.kernels.codegen"}


def test_only_methods_ask_what_they_are_given():
    question = re.compile(
        r'isinstance\([^)]*(predictor|restorer)|(\bverb(\.name)?|summary\["verb"\]) (==|!=)'
    )
    asking = [module for module, text in SOURCES.items() if question.search(text)]
    assert [module for module in asking if module.split(".")[1] not in ("methods", "napari")] == []
