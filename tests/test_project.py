"""The project's own shape: which way imports point, how dense its lines are, and what the wheel holds."""

import ast
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from graphlib import TopologicalSorter
from itertools import chain

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support import ROOT

SOURCE_FOLDERS = ("samrpo", "analysis", "conf", "experiments", "results/published")
SHIPPED = (".py", ".yaml", ".csv", ".css", ".js", ".jinja", ".json", ".safetensors")
BASICS = {
    "digest",
    "errors",
    "pretrained",
    "prompts",
    "records",
    "secrets",
    "seeds",
    "servers",
    "storage",
    "text",
    "thinking",
    "threads",
    "user_code",
    "versions",
}
MAY_IMPORT = {
    "advantages": set(),
    "rewards": set(),
    "runs": set(),
    "config": {"advantages", "rewards", "runs"},
    "environments": {"config", "rewards", "runs"},
    "tasks": {"config", "environments", "rewards", "runs"},
    "backends": {"advantages", "config", "rewards", "runs", "tasks"},
    "training": {"advantages", "backends", "config", "environments", "rewards", "runs", "tasks"},
    "audit": {"advantages", "backends", "config", "rewards", "runs", "tasks", "training"},
    "integrations": {"advantages", "backends", "config", "rewards", "runs"},
    "analysis": {"advantages", "runs"},
} | {name: set() for name in BASICS}


def source_files():
    """Each source file, with the path that it has in the wheel."""
    for folder in SOURCE_FOLDERS:
        for path in (ROOT / folder).rglob("*"):
            if path.suffix in SHIPPED:
                inside = path.relative_to((ROOT / folder).parent).as_posix()
                yield path, inside if folder == "samrpo" else f"samrpo/{inside}"


def imported_names(source):
    """The dotted name of all that a module imports, inside functions too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def modules():
    """The source of each module, by its name."""
    return {
        installed.removesuffix(".py").removesuffix("/__init__").replace("/", "."): path.read_text()
        for path, installed in source_files()
        if path.suffix == ".py"
    }


def test_imports_point_one_way():
    wrong = []
    for module, source in modules().items():
        part = module.removeprefix("samrpo.").partition(".")[0]
        if part in ("samrpo", "experiments", "conf", "published"):
            continue
        imported = {name.split(".")[1] for name in imported_names(source) if name.startswith("samrpo.")}
        wrong += [(module, name) for name in imported - MAY_IMPORT[part] - BASICS - {part}]
    assert wrong == []


def test_no_import_goes_in_a_circle():
    sources = modules()
    del sources["samrpo"]  # Python imports it before any of its modules, and its `train` reaches them all.
    graph = {
        module: {name if name in sources else name.rpartition(".")[0] for name in imported_names(source)}
        for module, source in sources.items()
    }
    order = list(TopologicalSorter(graph).static_order())  # Raises at a circle, and names its modules.
    assert order.index("samrpo.backends.local.engine") < order.index("samrpo.training.trainer")


def is_packed(node):
    """Whether a piece of syntax is one of those that CONTRIBUTING.md rules out."""
    match node:
        case ast.If(test=test) | ast.IfExp(test=test) if any(
            isinstance(part, ast.NamedExpr) for part in ast.walk(test)
        ):
            return True
        case ast.Assign(targets=[ast.Tuple()], value=ast.Tuple()):
            return True
        case ast.For(iter=ast.IfExp()) | ast.comprehension(iter=ast.IfExp()):
            return True
        case ast.For(body=[ast.Raise()]):
            return True
        case ast.IfExp(body=ast.IfExp()) | ast.IfExp(orelse=ast.IfExp()):
            return True
    return False


def test_the_source_has_one_idea_to_a_line():
    packed = [
        (module, ast.unparse(node).partition("\n")[0])
        for module, source in modules().items()
        for node in ast.walk(ast.parse(source))
        if is_packed(node)
    ]
    assert packed == []


def test_every_package_that_the_project_names_is_pinned():
    """Otherwise a new release, even of type stubs, can fail the checks of a commit that had passed them."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    named = [Requirement(line) for line in chain(project["dependencies"], *project["optional-dependencies"].values())]
    pins = [Requirement(line) for line in (ROOT / "constraints.txt").read_text().splitlines() if "==" in line]

    pinned = {canonicalize_name(pin.name) for pin in pins}
    assert {canonicalize_name(package.name) for package in named} - pinned == {"samrpo"}


def third_party_modules_after(statement):
    code = f"import sys; before = set(sys.modules); {statement}; print(*set(sys.modules) - before)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    return {name.partition(".")[0] for name in loaded if not name.startswith("_")} - sys.stdlib_module_names


@pytest.mark.parametrize("module", ["samrpo", "samrpo.experiments.cli, samrpo.experiments.commands.status"])
def test_the_library_and_the_light_commands_load_only_numpy(module):
    assert third_party_modules_after(f"import {module}") == {"samrpo", "numpy"}


def test_analysis_needs_neither_torch_nor_hydra():
    loaded = third_party_modules_after("import samrpo.analysis.figures, samrpo.analysis.page, samrpo.analysis.summary")
    assert "pandas" in loaded
    assert not loaded & {"torch", "transformers", "hydra", "omegaconf"}


@pytest.mark.slow
def test_the_wheel_is_whole_and_trains_from_any_folder(workspace, tmp_path_factory):
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    for name in SOURCE_FOLDERS:
        shutil.copytree(ROOT / name, source / name)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    (wheel,) = source.glob("dist/*.whl")
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if name.endswith(SHIPPED)}
    assert packed == {installed for _, installed in source_files()}

    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, wheel], check=True)
    command = [site / "bin/samrpo", "run", *workspace.overrides]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(site)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (run,) = workspace.runs()
    assert run.record()["provenance"]["commit"] is None  # So it was the wheel that ran, not the checkout.
