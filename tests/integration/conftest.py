"""Executors for the tests. Those that use one also run through a server, and on Ray."""

import os
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from clusters import two_nodes

from dart_exec import CodeExecCfg, Executor, Session
from dart_exec.kernels.process.family import VIEW, WORK, scratch_of

KERNELS = ["fork", "jupyter"] if sys.platform == "linux" else ["jupyter"]
SITES = [
    "local",
    pytest.param("server", marks=[pytest.mark.slow, pytest.mark.server]),
    pytest.param("ray", marks=pytest.mark.ray),
]
# A link is the same for both kernels, and Jupyter's is slow to start.
JUPYTER_THROUGH_A_SERVER = ("test_open_sessions.py",)
# These are about what happens inside a kernel, which a link has no part in.
NEVER_REMOTE = ("test_snapshots.py", "test_threads_and_pools.py")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        params = getattr(getattr(item, "callspec", None), "params", {})
        site, is_fork = params.get("site", "local"), params.get("kernel") != "jupyter"
        if site == "local":
            return True
        if item.path.name in NEVER_REMOTE:
            return False
        if item.get_closest_marker("local") or item.get_closest_marker("libraries"):
            return False
        if site == "ray":  # It needs a network namespace, so `-m slow` must not select it.
            return is_fork and config.option.markexpr == "ray"
        return is_fork or item.path.name in JUPYTER_THROUGH_A_SERVER

    items[:] = filter(is_wanted, items)


@pytest.fixture(scope="session", params=KERNELS)
def kernel(request):
    return request.param


@pytest.fixture(scope="session")
def cluster():
    with two_nodes() as cluster:
        yield cluster


@pytest.fixture(scope="session", params=SITES)
def site(request, tmp_path_factory):
    """The settings that make an executor run its cells there."""
    if request.param == "local":
        yield {}
        return
    scratch = tmp_path_factory.mktemp("far")
    with ExitStack() as stack:
        if request.param == "ray":
            remote = request.getfixturevalue("cluster").address
        else:
            from servers import serving

            (config := scratch.with_suffix(".yaml")).write_text(f"scratch_dir: {scratch}")
            env = os.environ | {"DART_EXEC_QUICK_START": ""}
            remote = stack.enter_context(serving("-c", config, "--max-timeout", 1000, env=env)).url
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setattr(Session, "scratch", property(peeking_into(scratch, Session.scratch)))
        yield {"remote": remote, "scratch_dir": scratch}


def peeking_into(root, local):
    """A remote session has no `scratch`. Its folder is on this machine though, and can be found."""

    def scratch(session):
        if not session._cfg.remote:  # noqa: SLF001
            return local.fget(session)
        if "base" not in vars(session):
            vars(session)["base"] = base_of(session)
        return Path(scratch_of(vars(session)["base"]))

    def base_of(session):
        session.write(name := f"marker-{id(session)}", b"")
        for _ in range(100):  # A folder that is being moved can be missed.
            for marker in root.glob(f"**/*{VIEW}/{WORK}/{name}"):
                marker.unlink()
                return str(marker.parents[1]).removesuffix(VIEW)
            for marker in root.glob(f"**/main/{WORK}/{name}"):
                if not os.path.lexists((base := str(marker.parents[2])) + VIEW):
                    marker.unlink()
                    return base
        raise AssertionError("The session's folder cannot be found.")

    return scratch


@pytest.fixture(scope="session")
def executor(kernel, site):
    yield from preloading(CodeExecCfg(kernel=kernel, timeout=20, max_memory_mb=512, **site))


@pytest.fixture
def session(executor):
    with executor.session() as session:
        yield session


@pytest.fixture(scope="session")
def default(site):
    """For behaviour that does not depend on the kernel."""
    yield from preloading(CodeExecCfg(**site))


def preloading(cfg):
    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.delenv("DART_EXEC_QUICK_START")
            executor = stack.enter_context(Executor(cfg))
        yield executor


@pytest.fixture
def open_executor(site):
    """Opens executors with the given settings, until the test ends. They start without sympy."""
    with ExitStack() as stack:

        def open_(**settings):
            return stack.enter_context(Executor(CodeExecCfg(preload=[], **site | settings)))

        yield open_


@pytest.fixture
def without_namespaces(monkeypatch):
    """For a test in which a cell must know other processes by the pids that we know them by."""
    monkeypatch.setenv("DART_EXEC_NAMESPACES", "0")
