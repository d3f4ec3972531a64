"""SandboxFusion's protocol, through its own client."""

import base64
import re
import subprocess
import sys

import pytest
import sandbox_fusion
from servers import serving
from support import SPIN, linux_only

pytestmark = pytest.mark.programs


@pytest.fixture(scope="module")
def server():
    with serving("--max-timeout", 3) as server:
        yield server


def run(server, code, **fields):
    request = sandbox_fusion.RunCodeRequest(code=code, language="python", **fields)
    return sandbox_fusion.run_code(request, server.url, max_attempts=1)


SCRIPTS = [
    "1 + 1",
    "print(input(), sys.stdin.buffer.isatty())",
    "print(sys.stdin.buffer.read())",
    "print(open(0).read().split())",
    "print(__name__, os.path.isfile(__file__), sys.argv == [__file__], sys.path[0] == os.getcwd())",
    "print('a'); sys.exit(3)",
    "sys.exit('words')",
    "exit(256)",
    "print('lost in the buffer'); os._exit(4)",
    "os.abort()",
    "raise KeyboardInterrupt",
    "def f():\n    return {}['k']\nprint('a')\nf()",
    "print(1)\nfor",
    "%time 1",
    "await f()",
    "display(1)",
    "print(10 ** 5000)",
    "import warnings; warnings.warn('careful'); warnings.warn('old', DeprecationWarning)",
    "import atexit, threading\natexit.register(print, 'last')\n"
    "threading.Timer(0.1, print, ['late']).start()",
    "import threading, time; threading.Thread(target=time.sleep, args=[60], daemon=True).start()",
    "from concurrent.futures import ThreadPoolExecutor as T; print(T().submit(abs, -1).result())",
    "class A:\n    def __del__(self): print('gone', os.sep)\na = A()",
    "print('first'); os.system('echo second')",
    "print('twice'); os.fork() and os.wait()",
    "out = open(1, 'w'); out.write('unflushed')",
    "out = open(1, 'w')\ndef main(): out.write('in a cycle')\nmain(); print('before')",
    "import ctypes; ctypes.CDLL(None).printf(b'from C'); print('before')",
    "os.execv(sys.executable, [sys.executable, '-c', 'print(1); exit(5)'])",
    "os.closerange(3, 100); print('on'); exit(6)",
    "print(sys.stdin.name, sys.stdout.name, sys.stderr.mode, __annotations__, __cached__)",
    "import threading as t; t.stack_size(2**31); t.Thread(target=print, args=[1]).start()",
    "sys.stdout = open(sys.stdout.fileno(), 'w', closefd=False); print('π')",
    "import multiprocessing as m\ndef f(x): return x\nwith m.Pool(2) as p: print(p.map(f, [1]))",
    "import sympy; sympy.init_printing(); print(sympy.sqrt(8)); sympy.pprint(sympy.pi / 2)",
    "sys.setrecursionlimit(10**5)\ndef f(n): return n and f(n - 1) + 1\nprint(f(50_000))",
    "sys.setrecursionlimit(5002)\ndef f(n): return n and f(n - 1) + 1\nprint(f(5000))",
    "print(sys.getrecursionlimit()); sys.setrecursionlimit(99); print(sys.getrecursionlimit())",
]


@pytest.mark.parametrize("code", SCRIPTS)
def test_a_script_does_what_python_does(server, code, tmp_path):
    code, stdin = f"import os, sys\n{code}\n", "one two\r\nthree"
    (tmp_path / "__script__.py").write_text(code)
    command = [sys.executable, tmp_path / "__script__.py"]
    real = subprocess.run(
        command, input=stdin.encode(), capture_output=True, cwd=tmp_path, env={"LANG": "C.UTF-8"}
    )
    response = run(server, code, stdin=stdin)
    ours = response.run_result

    def without_folder(text):
        return re.sub(r"/\S*/__script__", "__script__", text)

    assert (ours.return_code, ours.stdout) == (real.returncode, real.stdout.decode())
    assert without_folder(ours.stderr) == without_folder(real.stderr.decode())
    assert (response.status.value, ours.status.value) == (
        "Failed" if real.returncode else "Success",
        "Finished",
    )


def test_scripts_on_the_jupyter_kernel(tmp_path):
    (tmp_path / "c.yaml").write_text("kernel: jupyter")
    with serving("--config", tmp_path / "c.yaml") as server:
        result = run(server, "print(input()); 1; exit(3)", stdin="hi").run_result
    assert (result.stdout, result.stderr, result.return_code) == ("hi\n", "", 3)


def test_time_is_limited(server):
    response = run(server, f"print('so far', flush=True)\n{SPIN}", run_timeout=0.2)
    result = response.run_result
    assert (response.status.value, result.status.value) == ("Failed", "TimeLimitExceeded")
    assert (result.return_code, result.stdout, result.stderr) == (None, "so far\n", "")


def test_less_time_than_was_asked_for_is_the_servers_error(server):
    assert server.post("/run_code", code="", run_timeout=1000).json()["status"] == "Success"
    reply = server.post("/run_code", code=SPIN, run_timeout=1000).json()
    assert (reply["status"], "--max-timeout" in reply["message"]) == ("SandboxError", True)


@linux_only
@pytest.mark.parametrize(("limit", "size", "code"), [(50, 100, 1), (-1, 100, 0), (-1, 3000, 1)])
def test_memory_is_limited_up_to_the_servers_maximum(server, limit, size, code):
    result = server.post("/run_code", code=f"bytes({size} << 20)", memory_limit_MB=limit).json()[
        "run_result"
    ]
    assert (result["return_code"], "MemoryError" in result["stderr"]) == (code, bool(code))


@linux_only
def test_less_memory_than_was_asked_for_is_the_servers_error(server):
    def run_with_plenty(code):
        return server.post("/run_code", code=code, memory_limit_MB=10**6).json()

    assert [run_with_plenty(code)["status"] for code in ("", "1 / 0")] == ["Success", "Failed"]
    for code in ("bytes(3000 << 20)", "import numpy; numpy.ones(3000 << 20, 'b')"):
        reply = run_with_plenty(code)
        assert (reply["status"], "max_memory_mb" in reply["message"]) == ("SandboxError", True)


def test_files_go_in_and_out_but_links_lead_nowhere(server, tmp_path):
    (tmp_path / "secret").write_text("secret")
    code = f"""
import os, lib.helper
out = open('out', 'w'); out.write(lib.helper.word)
os.symlink('out', 'inside'); os.symlink('{tmp_path}/secret', 'link'); os.symlink('{tmp_path}', 'up')
os.mkfifo('pipe'); os.symlink('loop', 'loop')
"""
    files = {"lib/helper.py": base64.b64encode(b"word = 'hi'").decode()}
    wanted = ["out", "inside", "link", "up/secret", "pipe", "loop", "lib", "missing"]
    assert run(server, code, files=files, fetch_files=wanted).files == {
        "out": "aGk=",
        "inside": "aGk=",
    }
    for name in (f"{tmp_path}/new", f"a/../../{tmp_path.name}/new", ""):
        assert server.post("/run_code", code="", files={name: "aGk="}).status_code == 400
        assert server.post("/run_code", code="", fetch_files=[name]).status_code == 400
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"code": "", "language": "cpp"}, "only python, not 'cpp'"),
        ({"cod": ""}, "code: Field required"),
        ({"code": "", "files": {"a": "!"}}, "cannot be made"),
        ({"code": "", "files": {"a" * 300: "aGk="}}, "name too long"),
        ({"code": "#" * 1_000_001}, "the limit is"),
    ],
    ids=range(5),
)
def test_refusals_are_clear_and_never_the_models_failure(server, body, words):
    response = server.post("/run_code", **body)
    assert (response.status_code // 100, response.json()["status"]) == (4, "SandboxError")
    assert words in response.json()["message"]
    assert server.get("/v1/ping").json() == "pong"


def test_a_long_output_is_whole(server):
    assert len(run(server, "print('x' * 3_000_000)").run_result.stdout) == 3_000_001


@linux_only
def test_room_for_a_stack_is_no_room_for_data(server):
    code = "import threading, time; threading.stack_size(2**30); x = b'x' * 2**28; time.sleep(2)"
    result = server.post("/run_code", code=code, memory_limit_MB=50).json()["run_result"]
    assert (result["return_code"], "out of memory" in result["stderr"]) == (-9, True)
