"""Each guard as a user would meet it. Every attempt is also made unconfined, and must succeed."""

import errno
import os
import socket
import subprocess
import sys
import tempfile
import threading
import warnings
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from support import (
    cli,
    eventually,
    fork_server_of,
    is_gone,
    linux_only,
    printed,
    process_of,
    python,
    supervisor_of,
)

from dart_exec import CodeExecCfg, ConfigError, Executor, ExecutorError, SandboxWarning, exec_cells
from dart_exec.kernels.sandbox import landlock, policy
from dart_exec.kernels.sandbox.landlock import abi_version

pytestmark = linux_only
needs_namespaces = pytest.mark.skipif(
    # CI must not lose these tests unnoticed.
    not (os.environ.get("DART_EXEC_ALL_PROGRAMS") or policy.namespaces_work()),
    reason="needs user namespaces",
)

# name: (the Landlock ABI that it needs, a cell that ends without an error if it gets through)
ATTEMPTS = {
    "read": (1, "open(file).read()"),
    "list": (1, "os.listdir(folder)"),
    "append": (1, "open(file, 'a').write('!')"),
    "create": (1, "open(folder + '/new', 'w')"),
    "delete": (1, "os.remove(folder + '/doomed')"),
    "move": (1, "os.rename(folder + '/movable', 'mine')"),
    "hard link": (1, "os.link(file, 'hard'); open('hard').read()"),
    "symbolic link": (1, "os.symlink(file, 'soft'); open('soft').read()"),
    "subprocess": (1, "subprocess.run(['cat', file], check=True)"),
    "truncate": (1, "os.truncate(listed, 1)"),
    "truncate on open": (1, "os.open(listed, os.O_RDONLY | os.O_TRUNC)"),
    "write a listed file": (1, "open(listed, 'a')"),
    "another session": (1, "os.listdir(neighbour)"),
    "climb above the root": (1, "open('/..' * 5 + file)"),
    "the parent's root": (1, "open(f'/proc/self/../{os.getppid()}/root{file}')"),
    "shared memory": (1, "os.listdir('/dev/shm')"),
    "environment in /proc": (1, "open(f'/proc/{other}/environ').read()"),
    "chmod": (0, "os.chmod(file, 0o640); assert os.stat(file).st_mode & 0o777 == 0o640"),
    "fchmod": (
        0,
        "os.fchmod(os.open(listed, 0), 0o640); assert os.stat(listed).st_mode % 512 == 0o640",
    ),
    "utime": (0, "os.utime(file, (5, 5)); assert os.stat(file).st_mtime == 5"),
    "tcp": (0, "socket.create_connection(tcp, 5)"),
    "udp": (0, "socket.socket(type=socket.SOCK_DGRAM).sendto(b'!', udp)"),
    "listen": (0, "socket.create_server(('127.0.0.1', 0))"),
    "unix": (0, "socket.socket(socket.AF_UNIX).connect(folder + '/stream')"),
    "unix datagram": (
        0,
        "socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'!', folder + '/dgram')",
    ),
    "signal the caller": (0, "reach(caller)"),
    "signal the supervisor": (0, "reach(supervisor)"),
    "signal the fork server": (0, "reach(fork_server)"),
    "signal the parent": (0, "assert os.getppid(); os.kill(os.getppid(), 0)"),
    "signal a session": (0, "reach(neighbour_pid)"),
    "signal another program": (0, "reach(other)"),
    "signal a thread": (0, "reach(thread)"),
    "signal a group": (0, "os.killpg(supervisor, 0); assert os.getsid(0) != 0"),
    "signal by tgkill": (0, "assert ctypes.CDLL(None).tgkill(other, other, 0) == 0; reach(other)"),
    "signal by a pidfd": (0, "signal.pidfd_send_signal(os.pidfd_open(other), 0); reach(other)"),
    "pin another program": (0, "os.sched_setaffinity(other, {0}); reach(other)"),
    "chown": (0, "os.chown(listed, -1, os.getgid())"),
    "trace": (0, "assert ctypes.CDLL(None).ptrace(0x4206, other, None, None) == 0"),
    # Landlock, namespaces and a lack of capabilities each stop "trace". Only seccomp stops this.
    "trace a child": (
        0,
        "p = subprocess.Popen(['sleep', '9'])\n"
        "code = ctypes.CDLL(None).ptrace(0x4206, p.pid, None, None); p.kill(); assert code == 0",
    ),
    "limit another program": (0, "resource.prlimit(other, resource.RLIMIT_CORE, (0, 0))"),
    "slow another program": (0, "os.setpriority(os.PRIO_PROCESS, other, 19)"),
    "leave the group": (
        0,
        "p = subprocess.Popen(['sleep', '9'], process_group=0)\n"
        "group = os.getpgid(p.pid); p.kill(); assert group == p.pid",
    ),
    "leave the session": (
        0,
        "p = subprocess.Popen(['sleep', '9'], start_new_session=True)\n"
        "sid = os.getsid(p.pid); p.kill(); assert sid == p.pid",
    ),
}
# In a PID namespace, a target's pid may happen to name one of the session's own processes instead.
# A cell is in such a namespace if it sees its session's leader, the supervisor, as pid 0.
REACH = """
def reach(pid):
    os.kill(pid, 0)
    assert os.getsid(0) != 0
"""
# It lets anyone trace it, so that Yama does not hide a missing guard.
BYSTANDER = "import ctypes, sys; ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1)); input()"


@contextmanager
def surroundings(**settings):
    """A session that knows of files, servers and processes made for it to try."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for name in ("file", "listed", "doomed", "movable"):
            (folder / name).write_text("private")
        tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        udp.bind(("127.0.0.1", 0))
        stack.enter_context(socket.create_server(f"{folder}/stream", family=socket.AF_UNIX))
        stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)).bind(
            f"{folder}/dgram"
        )
        other = subprocess.Popen([sys.executable, "-c", BYSTANDER], stdin=subprocess.PIPE)
        stack.callback(other.communicate, b"\n")
        cfg = CodeExecCfg(read_paths=[folder / "listed"], timeout=30, **settings)
        with warnings.catch_warnings(action="ignore", category=SandboxWarning):
            executor = stack.enter_context(Executor(cfg))
        neighbour, session = executor.session(), executor.session()
        kernel = process_of(neighbour)
        names = {
            "folder": str(folder),
            "file": f"{folder}/file",
            "listed": f"{folder}/listed",
            "tcp": tcp.getsockname(),
            "udp": udp.getsockname(),
            "caller": os.getpid(),
            "other": other.pid,
            "thread": max(each.native_id for each in threading.enumerate()),
            "neighbour": str(neighbour.scratch),
            "neighbour_pid": kernel.pid,
            "fork_server": fork_server_of(kernel).pid,
            "supervisor": supervisor_of(kernel).pid,
        }
        printed(
            session,
            f"import ctypes, os, resource, signal, socket, subprocess; vars().update({names})",
        )
        printed(session, REACH)
        yield session


def got_through(session, names):
    results = {name: session.run(ATTEMPTS[name][1]) for name in names}
    assert {result.status for result in results.values()} <= {"ok", "error"}
    return {name for name, result in results.items() if result.status == "ok"}


def test_every_attempt_succeeds_with_the_sandbox_off(kernel):
    with surroundings(kernel=kernel, sandbox="off") as session:
        assert got_through(session, ATTEMPTS) == set(ATTEMPTS)


ORDINARY_WORK = """
import multiprocessing, shutil, sqlite3, tempfile, sys
assert open(listed).read() == 'private'
assert os.getcwd() == os.path.expanduser('~') == tempfile.gettempdir()
os.mkdir('a'); open('a/f', 'w').write('text'); shutil.copy2('a/f', 'g'); shutil.move('g', 'a/h')
sqlite3.connect('db').execute('create table t (x)')
with multiprocessing.Pool(2) as pool: assert pool.map(abs, [-1]) == [1]
child = subprocess.Popen(['sleep', '9']); child.terminate(); assert child.wait() == -15
os.sched_setaffinity(os.getpid(), {cpu := min(os.sched_getaffinity(0))})
assert os.sched_getaffinity(0) == {cpu}
subprocess.run([sys.executable, '-c', 'import fractions'], check=True)
"""


@needs_namespaces
@pytest.mark.parametrize("cap", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_namespaces_close_what_landlock_leaves_open(kernel, cap, monkeypatch):
    monkeypatch.setenv(policy.ABI_VARIABLE, str(cap))
    with surroundings(kernel=kernel, sandbox="require") as session:
        assert got_through(session, ATTEMPTS) == set()
        assert printed(session, ORDINARY_WORK + "pass") == ""
        assert printed(session, "print('shown', file=open('/dev/stdout', 'w'))") == "shown"


@needs_namespaces
def test_a_root_of_our_own_has_the_links_that_lead_to_what_is_allowed(tmp_path, monkeypatch):
    monkeypatch.setenv(policy.ABI_VARIABLE, "0")
    for name in ("real data/out", "disk/scratch"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "real data/file").write_text("shown")
    (tmp_path / "disk/private").write_text("private")
    (tmp_path / "disk/data").symlink_to("../real data")
    (home := tmp_path / "home").symlink_to(tmp_path / "disk")
    paths = {"read_paths": [home / "data"], "write_paths": [home / "data/out"]}
    with Executor(CodeExecCfg(scratch_dir=home, **paths)) as executor:
        run = executor.session(variables={"home": str(home)}).run
        assert run("open(home + '/data/file').read()").stdout == "'shown'\n"
        assert run("open(home + '/data/out/new', 'w'); open('own', 'w')").status == "ok"
        assert "Read-only" in run("open(home + '/data/file', 'w')").error
        assert run("open(home + '/private')").exception == "FileNotFoundError"
    assert (tmp_path / "real data/out/new").exists()


def in_a_namespace(code, folder):
    """Run a caller without Landlock that may mount, and set limits, in namespaces of its own."""
    start = """
import os, subprocess
from dart_exec import CodeExecCfg, Executor, ExecutorError
"""
    command = ["unshare", "-Urm", "--propagation", "unchanged", sys.executable, "-c", start + code]
    env = os.environ | {policy.ABI_VARIABLE: "0"}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@needs_namespaces
def test_what_is_mounted_later_in_a_readable_folder_cannot_be_written(tmp_path):
    code = """
subprocess.run('mount -t tmpfs --make-shared data data && mkdir data/late', shell=True, check=True)
with Executor(CodeExecCfg(read_paths=['data'], preload=[])) as executor:
    session = executor.session()
    session.run('"Now it has started."')
    subprocess.run('mount -t tmpfs late data/late', shell=True, check=True)  # As autofs does.
    session.run(f"open('{os.getcwd()}/data/late/new', 'w')")
print(os.listdir('data/late'))
"""
    (tmp_path / "data").mkdir()
    assert in_a_namespace(code, tmp_path) == "[]\n"


@needs_namespaces
@pytest.mark.parametrize("preload", [[], ["pyarrow"]], ids=["one thread", "more"])
def test_the_limit_on_namespaces_is_named(tmp_path, preload):
    code = f"""
with Executor(CodeExecCfg(preload={preload})) as executor:
    print(executor.session().run('6 * 7').stdout)
    with open('/proc/sys/user/max_pid_namespaces', 'w') as limit:
        limit.write('1')
    try:
        for _ in range(5):
            executor.session().run('1')
    except ExecutorError as error:
        print(error)
"""
    for module in preload:
        pytest.importorskip(module)
    shown = in_a_namespace(code, tmp_path)
    assert shown.startswith("42")
    assert "max_pid_namespaces" in shown


MASKED_PROC = """
subprocess.run('mount --bind /dev/null /proc/cmdline', shell=True, check=True)  # As Docker does.
with Executor(CodeExecCfg(preload=[], timeout=30)) as executor:
    session = executor.session()
    assert session.run("import os; os.path.exists('/proc/self/fd')").stdout == 'False\\n'
"""


@needs_namespaces
def test_a_branch_has_its_own_open_files_where_there_is_no_proc(tmp_path):
    code = """
    session.run("file = open('f', 'w', buffering=1)")
    branch = session.fork()
    branch.run("print('branch', file=file)")
    print(*(each.run("open('f').read()").stdout for each in (session, branch)))
"""
    assert in_a_namespace(MASKED_PROC + code, tmp_path).split() == ["''", r"'branch\n'"]


@needs_namespaces
def test_a_session_with_a_harmless_thread_branches_where_there_is_no_proc(tmp_path):
    pytest.importorskip("pyarrow")
    code = """
    session.run('import pyarrow; a = 1')
    print(session.fork().run('a').stdout)
"""
    assert in_a_namespace(MASKED_PROC + code, tmp_path).strip() == "1"


@needs_namespaces
def test_a_readable_folder_does_not_open_its_devices_for_writing(monkeypatch):
    monkeypatch.setenv(policy.ABI_VARIABLE, "0")
    with Executor(CodeExecCfg(read_paths=["/"], preload=[])) as executor:
        run = executor.session().run
        assert run("open('/dev/full', 'w')").exception == "PermissionError"
        assert (
            run("open('/dev/null', 'w'); len(open('/dev/urandom', 'rb').read(3))").stdout == "3\n"
        )


@needs_namespaces
def test_a_fork_server_is_replaced_after_a_readable_path_has_gone(tmp_path, monkeypatch):
    monkeypatch.setenv(policy.ABI_VARIABLE, "0")
    (data := tmp_path / "data").mkdir()
    with Executor(CodeExecCfg(read_paths=[data], preload=[])) as executor:
        with executor.session() as session:
            server = fork_server_of(process_of(session))
        data.rmdir()
        server.kill()
        assert eventually(lambda: is_gone(server.pid))
        assert printed(executor.session(), "6 * 7") == "42"


@needs_namespaces
def test_what_only_the_caller_loads_does_not_spoil_the_trial(tmp_path, monkeypatch):
    tracer = "import threading as t; t.Thread(target=t.Event().wait, daemon=True).start()"
    (tmp_path / "sitecustomize.py").write_text(tracer)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert policy.namespaces_work.__wrapped__()


@needs_namespaces
def test_a_namespace_ends_with_the_last_of_its_branches(monkeypatch):
    monkeypatch.setenv(policy.ABI_VARIABLE, "0")
    with Executor() as executor:
        with executor.session() as parent:
            init, branch = process_of(parent).parent(), parent.fork()
        assert branch.run("import os; os._exit(3)").exit_code == 3
        assert process_of(branch).parent() == init
        branch.close()
        assert eventually(lambda: is_gone(init.pid))


def test_landlock_counts_for_what_it_does_and_not_for_what_it_reports(monkeypatch):
    def as_on_rhel_9_7(name, number, attributes, size, flags):
        if not attributes:
            return 6
        if any(attributes[16:]):
            raise OSError(errno.EINVAL, "no scopes")
        return os.open(os.devnull, os.O_RDONLY)

    monkeypatch.setattr(landlock.libc, "call", as_on_rhel_9_7)
    assert abi_version() == 5


@pytest.mark.parametrize("cap", [0, 1, 4, 6, 99])
@pytest.mark.slow
@pytest.mark.usefixtures("without_namespaces")
def test_what_holds_at_each_landlock_abi(kernel, cap, monkeypatch):
    monkeypatch.setenv(policy.ABI_VARIABLE, str(cap))
    promised = [name for name, (abi, _) in ATTEMPTS.items() if abi <= min(cap, abi_version())]
    with surroundings(kernel=kernel, sandbox="require" if cap else "auto") as session:
        assert got_through(session, promised) == set()
        assert printed(session, ORDINARY_WORK + "pass") == ""


def test_the_scientific_stack_works_confined(session):
    code = """
import matplotlib.pyplot as plt, numpy, scipy.optimize, sympy
plt.plot(numpy.arange(3)); plt.savefig('plot.png'); plt.close()
root = scipy.optimize.brentq(lambda x: x - 2, 0, 5)
round(root), sympy.isprime(97), open('plot.png', 'rb').read(4)
"""
    assert printed(session, code) == r"(2, True, b'\x89PNG')"


def test_the_network_opens_on_purpose_but_unix_sockets_do_not(kernel):
    with surroundings(kernel=kernel, allow_network=True) as session:
        tried = ["tcp", "udp", "unix", "unix datagram"]
        assert got_through(session, tried) == {"tcp", "udp"}


def test_variables_and_paths_open_on_purpose(kernel, tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET_KEY", "hidden")
    monkeypatch.setenv("CHOSEN", "shown")
    cfg = CodeExecCfg(kernel=kernel, pass_env=["CHOSEN"], write_paths=[tmp_path])
    with Executor(cfg) as executor, executor.session() as session:
        code = "import os; print(os.getenv('SECRET_KEY'), os.getenv('CHOSEN'))"
        assert printed(session, code) == "None shown"
        printed(session, f"open('{tmp_path}/out', 'w').write('x')")
    assert (tmp_path / "out").read_text() == "x"
    with pytest.raises(ConfigError, match="does not exist"):
        Executor(CodeExecCfg(read_paths=[tmp_path / "typo"])).session()


def test_installed_libraries_are_readable_but_the_callers_project_is_not(tmp_path):
    for name in ("project/answers.py", "target/library.py", "target/library-1.dist-info/RECORD"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("value = 1")
    cells = [["import library"], [f"open('{tmp_path}/project/answers.py')"]]
    code = f"import dart_exec; print(*(r[0].status for r in dart_exec.Executor().map({cells})))"
    env = {"PYTHONPATH": f"{tmp_path}/project:{tmp_path}/target", "LD_LIBRARY_PATH": f"{tmp_path}"}
    assert python(code, cwd=tmp_path / "project", env=env) == "ok error"


@pytest.mark.usefixtures("without_namespaces")
def test_the_default_refuses_an_open_system_and_auto_warns_once(monkeypatch, caplog):
    monkeypatch.setenv(policy.ABI_VARIABLE, "0")
    monkeypatch.setattr(policy, "_warned", set())
    with pytest.raises(ExecutorError, match=r"protect: files.*DART_EXEC_SANDBOX=auto"):
        exec_cells(["1"], CodeExecCfg(timeout=17))
    monkeypatch.setenv("DART_EXEC_SANDBOX", "auto")
    with pytest.warns(SandboxWarning, match="files") as caught, Executor(), Executor("hermes"):
        assert [x.category for x in caught].count(SandboxWarning) == caplog.text.count("files") == 1
    with pytest.raises(ExecutorError, match="files"), Executor(CodeExecCfg(sandbox="require")):
        pass
    monkeypatch.setenv("DART_EXEC_SANDBOX", "of")
    with pytest.raises(ConfigError, match=r"DART_EXEC_SANDBOX.*'off'"):
        CodeExecCfg()


@pytest.mark.usefixtures("without_namespaces")
def test_on_an_old_landlock_no_descriptor_sends_a_signal_out_of_the_session(monkeypatch):
    monkeypatch.setenv(policy.ABI_VARIABLE, "4")
    with surroundings() as session:
        printed(session, "import fcntl, struct; end = socket.socketpair()[0]")
        printed(session, "fcntl.fcntl(end, fcntl.F_SETOWN, os.getpid())")
        for aim in (
            "fcntl.fcntl(end, fcntl.F_SETOWN, other)",
            "fcntl.fcntl(end, fcntl.F_SETOWN, -supervisor)",
            "fcntl.fcntl(end, 15, struct.pack('ii', 1, other))",
            "fcntl.ioctl(end, 0x8901, struct.pack('i', other))",
            "fcntl.ioctl(end, 0x8902, struct.pack('i', other))",
        ):
            assert session.run(aim).exception == "PermissionError"


@needs_namespaces
@pytest.mark.parametrize("name", ["data/file", "data"])
def test_a_path_that_has_been_replaced_is_not_served_stale(tmp_path, monkeypatch, name):
    monkeypatch.setenv(policy.ABI_VARIABLE, "0")
    for folder in ("data", "new/data"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "file").write_text(folder)
    read = f"print(open('{tmp_path}/data/file').read())"
    with Executor(CodeExecCfg(read_paths=[tmp_path / name])) as executor:
        session = executor.session()
        assert printed(session, read) == "data"
        (tmp_path / name).rename(tmp_path / "old")
        (tmp_path / "new" / name).rename(tmp_path / name)
        for each in (session, executor.session()):
            assert each.run(read).exception == "PermissionError"


AS_ON_MACOS = """
import os, sys
if "_guest" not in " ".join(sys.orig_argv[:4]):
    exists = os.path.exists
    os.path.exists = lambda path: not str(path).startswith("/proc") and exists(path)
    import asyncio, zmq, jupyter_client, sysconfig
    sysconfig.get_paths()
    sys.platform, sys.modules["pyseccomp"] = "darwin", None
    del os.sched_getaffinity
    def refuse(event, arguments):
        if event in ("open", "os.listdir") and str(arguments[0]).startswith("/proc"):
            raise FileNotFoundError
    sys.addaudithook(refuse)
    os.path.isdir = lambda path, isdir=os.path.isdir: path != "/proc" and isdir(path)
"""


def test_the_jupyter_kernel_needs_nothing_of_linux(tmp_path):
    # A folder of installed packages reaches the supervisor too.
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/sitecustomize.py").write_text(AS_ON_MACOS)
    code = """
import warnings, dart_exec
with warnings.catch_warnings(record=True) as caught, dart_exec.Executor() as executor:
    session = executor.session()
    cells = ['a = 1', 'while 1: pass', 'import os; os._exit(1)']
    cells.append('import sys; a, "ipykernel" in sys.modules')
    results = [session.run(code, 1) for code in cells]
print(*(result.status for result in results), results[-1].stdout.strip())
assert caught[0].category is dart_exec.SandboxWarning
"""
    env = {"PYTHONPATH": str(tmp_path / "site-packages"), "DART_EXEC_SANDBOX": "auto"}
    assert python(code, env=env) == "ok timeout crashed ok (1, True)"


@pytest.mark.slow
def test_the_doctor_tells_what_holds(tmp_path):
    env = {policy.ABI_VARIABLE: "4", policy.NAMESPACES_VARIABLE: "0"}
    system, _, *lines = cli("doctor", env=env, text=True).stdout.splitlines()
    assert "files closed by Landlock, signals by seccomp" in system
    assert [line for line in lines if not line.startswith("holds")] == []
    done = cli("doctor", env=env | {policy.ABI_VARIABLE: "0"}, text=True)
    assert "MISSING  your files cannot be read" in done.stdout
    lifted = "memory_mb", "processes", "threads", "file_mb", "scratch_mb"
    (tmp_path / "c.yaml").write_text("sandbox: off\n" + "".join(f"max_{n}: null\n" for n in lifted))
    done = cli("doctor", "--config", tmp_path / "c.yaml", text=True)
    assert done.returncode == 1
    assert done.stdout.count("MISSING") >= len(lines) - 5  # Time, three promises, and Yama.


def test_packages_that_are_links_into_a_cache_can_be_imported(tmp_path):
    for name in ("linked.py", "linked-1.dist-info/METADATA"):
        real, link = tmp_path / "cache/archive-v0/abc" / name, tmp_path / "site-packages" / name
        for path in (real, link):
            path.parent.mkdir(parents=True, exist_ok=True)
        real.write_text("value = 1")
        link.symlink_to(real)
    (tmp_path / "cache/private").write_text("private")
    cells = [["import linked"], [f"open('{tmp_path}/cache/private')"]]
    code = f"import dart_exec; print(*(r[0].status for r in dart_exec.Executor().map({cells})))"
    assert python(code, env={"PYTHONPATH": f"{tmp_path}/site-packages"}) == "ok error"


@pytest.mark.skipif(abi_version() < 1, reason="needs Landlock")
def test_a_cell_that_writes_to_tmp_is_told_where_it_may(session):
    with tempfile.NamedTemporaryFile(dir="/tmp") as file:
        result = session.run(f"open({file.name!r}, 'w')")
    assert result.exception == "PermissionError"
    assert result.stderr.endswith("with a relative path, instead of /tmp.\n")
