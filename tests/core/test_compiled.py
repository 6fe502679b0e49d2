import ast
import tomllib
from importlib.resources import files
from pathlib import Path

import numba
from packaging.requirements import Requirement

from roadpulse.core.cache import cache_root
from roadpulse.core.compiled import OWN_IMPORT
from roadpulse.core.geometry import distance


def test_no_numba_is_allowed_that_is_newer_than_the_one_whose_private_cache_classes_work():
    assert Path(distance.stats.cache_path).resolve().parent == (cache_root() / "kernels").resolve()
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    (allowed,) = (needed.specifier for needed in map(Requirement, project["dependencies"]) if needed.name == "numba")
    major, minor = numba.version_info.short
    assert numba.__version__ in allowed
    assert f"{major}.{minor + 1}" not in allowed


def test_the_key_of_the_machine_code_misses_no_import():
    modules = list(Path(files("roadpulse")).rglob("*.py"))
    assert modules
    for module in modules:
        source = module.read_text("utf-8")
        imports = (one.module for one in ast.parse(source).body if isinstance(one, ast.ImportFrom))
        expected = [name for name in imports if name.startswith("roadpulse.")]
        assert [f"roadpulse.{name}" for name, _ in OWN_IMPORT.findall(source)] == expected, module
