"""Relatives know the same paths, and each has its own files."""

import asyncio
import threading
import time

import pytest
from support import SPIN, eventually, linux_only, printed, process_of, supervisor_of

from dart_exec import CodeExecCfg, Executor

pytestmark = linux_only


def test_a_stored_path_and_a_link_name_the_branchs_own_copy(default):
    with default.session() as parent:
        printed(parent, "import os, pathlib; p = pathlib.Path('f').resolve(); p.write_text('0')")
        printed(parent, "os.symlink(p, 'link')")
        with parent.fork() as left, parent.fork() as right, left.fork() as below:
            family = {"parent": parent, "left": left, "right": right, "below": below}
            for name, each in family.items():
                assert printed(each, f"print(p.read_text()); p.write_text({name!r});") == "0"
            for name, each in family.items():
                assert printed(each, "print(open('link').read())") == name
                assert each.read("link").decode() == (each.scratch / "f").read_text() == name


def test_the_caller_finds_each_relatives_own_folder_while_they_take_turns(default):
    with default.session(files={"f": "parent"}) as parent, parent.fork() as branch:
        branch.write("f", "branch")
        family, is_done = {"parent": parent, "branch": branch}, threading.Event()
        kept = {name: each.scratch for name, each in family.items()}

        def take_turns():
            while not is_done.is_set():
                for each in family.values():
                    each.read("f")

        (thread := threading.Thread(target=take_turns)).start()
        try:
            for name, each in [*family.items()] * 1000:
                assert (each.scratch / "f").read_text() == (kept[name] / "f").read_text() == name
        finally:
            is_done.set()
            thread.join()


def test_the_callers_path_follows_a_folder_that_a_cell_has_made_anew(default):
    with default.session(files={"f": "old"}) as parent, parent.fork() as branch:
        scratch = branch.scratch
        printed(branch, "import os, shutil; shutil.rmtree(os.path.dirname(os.getcwd()))")
        branch.write("f", "new")
        assert (scratch / "f").read_text() == "new"


@pytest.mark.local
def test_asking_a_closed_parent_for_its_folder_does_not_touch_its_branchs(default):
    with default.session(files={"f": "kept"}) as parent, parent.fork() as branch:
        parent.close()
        branch.functions["look"] = lambda: parent.scratch.exists()
        assert printed(branch, "look(), open('f').read()") == "(False, 'kept')"
        assert printed(branch, "open('f').read()") == "'kept'"


def test_without_files_a_stored_path_raises_and_the_usual_folders_move(default):
    with default.session() as parent:
        printed(parent, "import os, tempfile; old = tempfile.gettempdir()")
        with parent.fork() as branch, branch.fork() as below:
            printed(parent, "open('f', 'w').write('parent')")
            for each in (branch, below):
                for use in ("open(old + '/f')", "open(old + '/f', 'w')", "os.makedirs(old + '/d')"):
                    assert each.run(use).status == "error"
                folders = "os.getcwd(), os.environ['HOME'], tempfile.gettempdir()"
                assert printed(each, f"len({{{folders}}}), os.listdir()") == "(1, [])"
            assert (
                printed(parent, "os.listdir(old), open(old + '/f').read()") == "(['f'], 'parent')"
            )


@pytest.mark.parametrize(("setup", "overlap"), [("", True), ("open('f', 'w').close()", False)])
def test_branches_run_in_parallel_unless_they_share_paths(open_executor, setup, overlap):
    nap = "import time; began = time.time(); time.sleep(0.5); began, time.time()"

    async def span(parent):
        async with await parent.afork() as branch:
            return (await branch.aevaluate(nap)).value

    async def scenario():
        async with open_executor().session() as parent:
            await parent.arun(setup)
            return sorted(await asyncio.gather(span(parent), span(parent)))

    (_, first_ended), (second_began, _) = asyncio.run(scenario())
    assert (second_began < first_ended) == overlap


def test_a_host_function_can_use_a_relative_while_the_cells_thread_writes(default):
    with default.session() as parent:
        printed(parent, "import os, threading; p = os.path.abspath('f'); open(p, 'w').close()")
        with parent.fork() as branch:
            parent.functions["ask"] = lambda: printed(branch, "__import__('time').sleep(0.1)")
            code = """
def write():
    while goes_on: open(p, 'w').write('parent')
goes_on = True; (thread := threading.Thread(target=write)).start()
ask(); goes_on = False; thread.join()"""
            printed(parent, code)
            assert (parent.read("f"), branch.read("f")) == (b"parent", b"")


def test_closing_a_running_branch_gives_the_others_their_turn(default):
    async def scenario():
        async with default.session(files={"f": "parent"}) as parent:
            branch = await parent.afork()
            running = asyncio.create_task(branch.arun(f"open('f', 'w').close()\n{SPIN}", 60))
            waiting = asyncio.create_task(parent.aread("f"))
            await asyncio.sleep(0.2)
            await branch.aclose()
            await asyncio.gather(running, return_exceptions=True)
            return await waiting, await parent.aread("f")

    assert asyncio.run(scenario()) == (b"parent", b"parent")


def test_a_write_that_waits_for_its_turn_is_cancelled_at_once(default):
    async def scenario():
        async with default.session(files={"f": "old"}) as parent, await parent.afork() as branch:
            running = asyncio.create_task(branch.arun(SPIN, 5))
            await asyncio.sleep(0.1)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(parent.awrite("f", "new"), 0.1)
            assert running.cancel()
            return await parent.aread("f")

    assert asyncio.run(scenario()) == b"old"


def test_closing_a_session_while_its_folder_is_copied_leaves_nothing(tmp_path):
    async def scenario(executor):
        parent = executor.session()
        await parent.arun("for n in range(3000): open(str(n), 'w').close()", 60)
        forking = asyncio.create_task(parent.afork())
        while len(list(tmp_path.glob("*-parked"))) < 2:
            await asyncio.sleep(0.001)
        await parent.aclose()
        await asyncio.gather(forking, return_exceptions=True)

    with Executor(CodeExecCfg(scratch_dir=tmp_path)) as executor:
        asyncio.run(scenario(executor))
        assert not list(tmp_path.iterdir())


def test_relatives_keep_their_own_files_if_the_supervisor_dies_in_a_branchs_turn(tmp_path):
    with Executor(CodeExecCfg(scratch_dir=tmp_path)) as executor:
        parent = executor.session(files={"f": "template"})
        printed(parent, "open('f', 'w').write('parent')")
        branch = parent.fork()
        supervisor = supervisor_of(process_of(branch))

        async def interrupt():
            running = asyncio.create_task(branch.arun(f"open('f', 'w').write('b')\n{SPIN}", 60))
            while not (branch.scratch / "f").exists() or (branch.scratch / "f").read_text() != "b":
                await asyncio.sleep(0.01)
            supervisor.kill()
            await asyncio.gather(running, return_exceptions=True)

        asyncio.run(interrupt())
        time.sleep(0.1)
        parent.write("g", "later")
        assert (parent.read("f"), branch.read("f")) == (b"parent", b"b")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("is_used_again", [False, True])
def test_a_dead_supervisors_family_leaves_nothing_once_it_is_closed(
    tmp_path, caplog, is_used_again
):
    with Executor(CodeExecCfg(scratch_dir=tmp_path)) as executor:
        parent = executor.session(files={"f": "kept"})
        family = [parent, parent.fork(), parent.fork()]
        supervisor_of(process_of(parent)).kill()
        assert eventually(lambda: "supervisor died" in caplog.text)
        for each in reversed(family):
            assert (each.scratch / "f").read_text() == "kept"
            if is_used_again:
                assert each.read("f") == b"kept"
            each.close()
        assert not list(tmp_path.iterdir())


def test_trimming_a_full_folder_undoes_only_the_stopped_cell(open_executor):
    with open_executor(max_scratch_mb=2).session(files={"d/given": "1"}) as session:
        printed(session, "import os; open('d/log', 'w').write('old')")
        for mode, name in (("w", "d/new"), ("a", "d/log")):
            code = f"os.renames('d', 'e/d'); open('e/{name}', {mode!r}).write('x' * 3 * 2**20)"
            assert session.run(code).status == "crashed"
            printed(session, "os.renames('e/d', 'd')")
            assert printed(session, "sorted(os.listdir('d'))") == "['given', 'log']"
            assert session.read("d/log") == b"old"


def test_trimming_keeps_older_files_that_were_rewritten_and_still_bounds_the_folder(open_executor):
    def rewrite(name, mb):
        # A long `write` may be stopped part of the way, and leave a file of any size.
        code = f"import os; f = open({name!r}, 'wb', 0); f.write(os.urandom(8))"
        grow = f"os.posix_fallocate(f.fileno(), 0, {int(mb * 2**20)})"
        return session.run(f"{code}; {grow}; f.close()").status

    with open_executor(max_scratch_mb=2).session(files={"a": "old", "b": "old"}) as session:
        assert rewrite("a", 3) == "crashed"
        with session.fork() as branch:
            for each in (session, branch):
                assert printed(each, "import os; os.path.getsize('a') >> 20") == "3"
        assert rewrite("new", 0.5) == "crashed"
        assert printed(session, "os.remove('a'); os.listdir()") == "['b']"
        assert [rewrite("b", mb) for mb in (2.5, 3, 6)] == ["crashed"] * 3
        assert session.run("print('ran')").stdout == ""
        assert len(session.read("b")) == 6 * 2**20
        session.write("b", "")
        assert rewrite("b", 1) == "ok"


@pytest.mark.parametrize(
    "fill",
    [
        "for n in range(3): os.link('d/old', f'd/{n}')",
        "os.mkdir('shut', 0o300); open('shut/new', 'w').write('x' * 2**21)",
        "for _ in range(900): os.mkdir('deeper'); os.chdir('deeper')",
    ],
)
def test_trimming_removes_new_links_and_awkward_folders(open_executor, fill):
    with open_executor(max_scratch_mb=2).session(files={"d/old": "x" * 2**20}) as session:
        assert session.run(f"import os\n{fill}").status == "crashed"
        assert printed(session, "import os; os.listdir(), os.listdir('d')") == "(['d'], ['old'])"
        assert len(session.read("d/old")) == 2**20
