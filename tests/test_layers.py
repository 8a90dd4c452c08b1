"""Data flows one way: a layer imports only the layers before it."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import rl_insight_tui

PACKAGE = Path(rl_insight_tui.__file__).parent
LAYERS = [
    "base",
    "frameworks",
    "formats",
    "loader",
    "store",
    "assemble",
    "analysis",
    "findings",
    "report",
    "render",
    "app",
    "export",
    "cli",
]
# Worker processes start quickly because they import no polars, and only the app needs Textual.
FIRST_USER = {"polars": "store", "rich": "render", "textual": "app"}


def imports(file):
    tree = ast.parse(file.read_text())
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            # A reader of Parquet or CSV may import polars once it meets such a file.
            names = [alias.name for alias in node.names if alias.name != "polars" or node in tree.body]
            yield from (name.split(".") for name in names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_follow_the_layers():
    files = list(PACKAGE.glob("*/**/*.py"))
    assert files
    for file in files:
        layer = LAYERS.index(file.relative_to(PACKAGE).parts[0])
        for parts in imports(file):
            needed = parts[1] if parts[0] == "rl_insight_tui" else FIRST_USER.get(parts[0])
            assert needed not in LAYERS[layer + 1 :], f"{file} imports {'.'.join(parts)}"


def test_no_modules_import_each_other_in_a_circle():
    """Imports for type checking and inside functions count too."""
    files = {
        ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts): file
        for file in PACKAGE.glob("*/**/*.py")
    }
    modules = {name.removesuffix(".__init__"): file for name, file in files.items()}

    def module_of(parts):
        return next((name for name in (".".join(parts), ".".join(parts[:-1])) if name in modules), None)

    graph = {name: set(map(module_of, imports(file))) - {None} for name, file in modules.items()}
    assert set(TopologicalSorter(graph).static_order()) == set(modules)
