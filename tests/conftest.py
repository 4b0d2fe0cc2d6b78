import importlib
import inspect
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import loky
import pytest

from nasdsl.executors.local import LocalExecutor
from nasdsl.executors.worker import create_environment
from nasdsl.ir.device import Device
from nasdsl.ir.metrics import LOSSES, METRICS
from nasdsl.ir.own import DEFINED, OBJECTS
from nasdsl.layers import LAYERS

FASHION = Path("/usr/share/datasets/fashion-mnist")


@pytest.fixture(scope="session")
def fashion():
    if not FASHION.exists():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    return FASHION


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with mock.patch.dict("os.environ", NASDSL_CACHE=str(tmp_path_factory.mktemp("cache"))):
        yield


@pytest.fixture(scope="session")
def _jax_process(_own_cache):
    environment = create_environment(Device("jax", memory_bytes=0), 1, 1)
    # These tests take longer to compile than to train.
    environment["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    environment["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
    with loky.ProcessPoolExecutor(1, env=environment) as process:
        yield process


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Keras has one backend for each process, so a test marked `jax` runs in another one."""
    if not pyfuncitem.get_closest_marker("jax"):
        return None
    module = ".".join(pyfuncitem.path.relative_to(Path(__file__).parent).with_suffix("").parts)
    function = pyfuncitem.function
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(function).parameters}
    name = function.__name__
    process = pyfuncitem.funcargs["_jax_process"]
    process.submit(lambda: getattr(importlib.import_module(module), name)(**arguments)).result()
    return True


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("jax"):
            item.fixturenames = [*item.fixturenames, "_jax_process"]


@pytest.fixture
def own_code():
    """What a test adds to the language is gone afterwards."""
    with ExitStack() as stack:
        for registry in (LAYERS, LOSSES, METRICS, DEFINED, OBJECTS):
            stack.enter_context(mock.patch.dict(registry))
        yield


@pytest.fixture(scope="session")
def _worker(tmp_path_factory):
    with LocalExecutor(1, 1, tmp_path_factory.mktemp("worker")) as executor:
        yield executor


@pytest.fixture
def warm(_worker, monkeypatch, tmp_path):
    """Searches and exports share one real worker, which saves each of them its start-up."""
    monkeypatch.setattr(_worker, "close", lambda: None)
    for module in ("searching.driver", "exporting.reexport"):
        monkeypatch.setattr(f"nasdsl.{module}.LocalExecutor", lambda *_, **__: _worker)
    monkeypatch.chdir(tmp_path)
    return _worker


@pytest.fixture
def cli(tmp_path):
    """Runs the real command in a temporary folder, and checks its exit status."""

    def run(*arguments, status=0):
        command = [sys.executable, "-m", "nasdsl", *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run
