"""The protocol between machines, and whose config holds for each setting."""

from dataclasses import fields

import pytest

from dart_exec import CodeExecCfg, ConfigError, Executor, Recovery
from dart_exec.config import Owner, settings_of
from dart_exec.dialects.dialect import Dialect
from dart_exec.dialects.wording import Wording
from dart_exec.kernels import messages as m
from dart_exec.kernels.outcome import Cause, Ending, Outcome, Recovered, Stop

msgpack = pytest.importorskip("msgpack")

from dart_exec.execution.links.protocol import CLASSES, VERSION, new_unpacker, pack  # noqa: E402
from dart_exec.execution.links.remote_site import settings_to_send  # noqa: E402
from dart_exec.relay.settings import settle  # noqa: E402

# Raise the protocol's version with any change to this table.
FIELDS = {
    "Greeting": "version settings",
    "Welcome": "server workers max_timeout unprotected",
    "Stopping": "",
    "Examine": "",
    "Examined": "system checks",
    "Open": "seed is_seeded max_memory_mb set_up has_lost_state libraries is_disposable",
    "SetUp": "variables files preamble",
    "Variables": "names pickle",
    "Run": "code timeout stdin functions needs_state",
    "Evaluate": "code timeout stdin functions needs_state",
    "RunScript": "code timeout stdin",
    "Set": "variables functions",
    "Write": "name data",
    "Read": "name max_bytes",
    "Fork": "branch seed functions",
    "Restart": "",
    "Close": "",
    "Cancel": "",
    "Return": "how data",
    "HostCall": "name arguments",
    "Finished": "outcome data",
    "Failed": "kind message outcome",
    "Cancelled": "",
    "Log": "level text",
    "Outcome": "end stdout stderr seconds recovered earlier",
    "Ending": "status exception error traceback exit_code images spawned data text no_value",
    "Stop": "cause limit exit_code",
    "Recovered": "way lost_threads lost",
}


def unpacked(data):
    unpacker = new_unpacker()
    unpacker.feed(data)
    return next(unpacker)[2]


def test_the_names_are_those_of_version_2():
    def names(kind):
        return getattr(kind, "_fields", None) or [each.name for each in fields(kind)]

    assert VERSION == 2
    assert {name: " ".join(names(kind)) for name, kind in CLASSES.items()} == FIELDS
    assert msgpack.unpackb(pack(7, "id", m.Read("a", 9))) == [
        *(7, "id", {"$": "Read", "name": "a", "max_bytes": 9})
    ]


@pytest.mark.parametrize(
    "message",
    [
        m.Open(
            2**64 - 1, True, None, m.SetUp(m.Variables(("a",), b"\x80"), (m.Write("é", b"\xff"),))
        ),
        m.Evaluate("'\ud800'", 0.5, "", ({"name": "f", "signature": "()", "doc": ""},)),
        m.Finished(Outcome(Ending("ok", images=(b"\x89",), data=b"\0"), "\udc80", "", 0.1)),
        m.Finished(Outcome(Stop(Cause.MEMORY, 512), "", "", 0.1, Recovered(Recovery.RESET, True))),
    ],
)
def test_a_message_comes_back_as_it_was(message):
    assert repr(unpacked(pack(1, "id", message))) == repr(message)


@pytest.mark.parametrize(
    "message",
    [
        {"$": "Plan"},
        {"$": ["Run"]},
        {"$": "Run", "code": 1, "timeout": 1},
        {"$": "Run", "code": "1"},
        {"$": "Open", "seed": 1, "max_memory_mb": 1, "set_up": {"$": "Close"}},
    ],
)
def test_a_malformed_message_is_refused(message):
    with pytest.raises(ValueError):
        unpacked(msgpack.packb([1, "id", message]))


def test_every_setting_is_sent_or_is_the_callers_own_business():
    dialect = {each.name for kind in (Dialect, Wording) for each in fields(kind)}
    markers = {"input_begin", "input_end", "output_begin", "output_end", "call_syntax"}
    own = {*dialect, *markers, "max_n_calls", "max_sessions", "remote", "ray_nodes"}
    assert set(settings_of(Owner.CALLER)) - own == set()


SERVER = CodeExecCfg(preload=["pandas"], read_paths=["/data"], max_n_workers=7, preamble="theirs")


def settled(**settings):
    return settle(SERVER, 60, settings_to_send(CodeExecCfg(**settings)))


def test_the_client_decides_what_a_cell_sees_and_the_server_what_it_reaches():
    cfg = settled(echo="none", kernel="jupyter", max_memory_mb=9, max_n_workers=1, scratch_dir="/a")
    assert (cfg.echo, cfg.kernel, cfg.max_memory_mb, cfg.preamble) == ("none", "jupyter", 9, "")
    assert (cfg.read_paths, cfg.max_n_workers, cfg.scratch_dir) == (("/data",), 7, None)
    assert settled(preload=["scipy", "pandas"], read_paths=["/data"]).preload == ("scipy", "pandas")


@pytest.mark.parametrize("sandbox", ["require", "auto", "off"])
def test_the_sandbox_is_sent_whatever_its_default(sandbox):
    assert settings_to_send(CodeExecCfg(sandbox=sandbox)) == {"sandbox": sandbox}


@pytest.mark.parametrize(
    "settings",
    [
        {"sandbox": "off"},
        {"allow_network": True},
        {"read_paths": ["/"]},
        {"write_paths": ["/data"]},
        {"pass_env": ["KEY"]},
        {"python": "sh"},
        {"kernelspec": "bash"},
        {"preload": ["numpy.f2py.__main__"]},
        {"max_memory_mb": None},
        {"max_processes": 33},
        {"timeout": 61},
    ],
    ids=str,
)
def test_what_the_server_will_not_honour_is_refused_by_name(settings):
    with pytest.raises(ConfigError, match=next(iter(settings))):
        settled(**settings)


@pytest.mark.parametrize("remote", ["", "node1", "ftp://a", "http://", [], ["ray"], 8080])
def test_remote_must_be_an_address(remote):
    with pytest.raises(ConfigError, match="remote cannot be"):
        CodeExecCfg(remote=remote)


def test_a_token_is_not_quoted(monkeypatch):
    assert "s3" not in repr(CodeExecCfg(remote="http://s3@node1"))
    for remote in ("http://s3/cret@node1", ["http://s3@node1", "bad"]):
        with pytest.raises(ConfigError) as raised:
            CodeExecCfg(remote=remote)
        assert "s3" not in str(raised.value)
    monkeypatch.setenv("DART_EXEC_TOKEN", "s3\ncret")
    with pytest.raises(ConfigError, match=r"^DART_EXEC_TOKEN must be .* characters\.$"):
        Executor(CodeExecCfg(remote="http://127.0.0.1:1")).session()


@pytest.mark.parametrize("address", ["http://node1:8080", "ray"])
def test_an_address_given_as_a_config_points_to_the_setting(address):
    with pytest.raises(ConfigError, match="`remote`"):
        Executor(address)


def test_no_message_can_name_a_file_of_the_other_machine():
    shared = [{"name": "a", "path": "/data/key"}]
    unpacker = new_unpacker()
    unpacker.feed(msgpack.packb({"$": "SetUp", "shared": shared}))
    assert vars(next(unpacker)) == vars(m.SetUp())
    unpacker.feed(msgpack.packb({"$": "LocalSetUp", "shared": shared}))
    with pytest.raises(ValueError, match="unknown kind"):
        next(unpacker)
