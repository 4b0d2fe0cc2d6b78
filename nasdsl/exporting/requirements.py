"""The `requirements.txt` of an export."""

import ast
import re
import sys
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, packages_distributions, version

from nasdsl.store.records import Setup

LIBRARIES = {"PIL": "pillow", "sklearn": "scikit-learn"} | {
    module: module.replace("_", "-")
    for module in (
        *("keras", "numpy", "pandas", "pyarrow", "charset_normalizer", "python_calamine"),
        *("keras_hub", "huggingface_hub", "safetensors", "tokenizers"),
    )
}
"""The packages that exported code may need, by the names that it knows them by."""


def format_requirements(setup: Setup, *scripts: str) -> str:
    """Pinned to the installed versions, since the latest ones need not work together."""
    used = {*re.findall(r"\w+", " ".join(scripts))} & LIBRARIES.keys()
    names = {setup.backend, *(LIBRARIES[word] for word in used)}
    if setup.backend == "jax":
        names.add("scipy")  # Keras's JAX backend imports it, and neither package requires it.
    names |= _find_distributions(setup.own.source) if setup.own else set()
    versions = {name: setup.versions[name] for name in names & setup.versions.keys()}
    for name in names:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return "".join(f"{name}=={versions[name].partition('+')[0]}\n" for name in sorted(versions))


def _find_distributions(source: str) -> set[str]:
    """The installed packages that provide the modules which `source` imports."""
    modules = set[str]()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            modules |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module:
            modules.add(node.module.partition(".")[0])
    if not (modules := modules - sys.stdlib_module_names - LIBRARIES.keys()):
        return set()
    providers = packages_distributions()
    return {name for module in modules for name in providers.get(module, ())}
