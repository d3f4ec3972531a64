import inspect
import json
import pickle

import pytest

from dart_exec import CodeExecCfg, ConfigError

load = CodeExecCfg.load_from_id_or_path

DART_MATH = {
    "input_begin": "```python",
    "input_end": "```",
    "output_code_prefix": "print(",
    "output_begin": "```output",
    "output_end": "```",
    "timeout": 5,
    "max_n_workers": 4,
    "max_n_calls": None,
    "trunc_len": None,
    "elipsis": "...",
}


def test_dart_maths_settings_come_first_and_in_its_order():
    parameters = inspect.signature(CodeExecCfg.__init__).parameters.values()
    positional = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    assert positional == ["self", *DART_MATH]
    assert vars(CodeExecCfg()).items() >= DART_MATH.items()
    assert load() == load("python") == CodeExecCfg(**vars(CodeExecCfg()))


def test_assignment_and_pickling():
    cfg = load()
    cfg.trunc_len = [50, 50]
    assert pickle.loads(pickle.dumps(cfg)).trunc_len == (50, 50)
    assert load().trunc_len is None


def test_wrap_output_never_escapes():
    assert CodeExecCfg().wrap_output("```") == "```output\n```\n```"


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("timout", 1, "'timout'.*'timeout'"),
        ("ellipsis", "..", "'elipsis'"),
        ("timeout", 0, "timeout cannot be 0"),
        ("timeout", True, "a number"),
        ("timeout", float("nan"), "timeout"),
        ("timeout", "soon", "'soon'"),
        ("max_n_workers", -1, "max_n_workers"),
        ("trunc_len", 50, "a pair"),
        ("kernel", "jupiter", "Did you mean 'jupyter'"),
        ("sandbox", "required", "Did you mean 'require'"),
        ("input_begin", " ", "blank"),
        ("output_begin", "```python", "must differ"),
        ("read_paths", "/data", "read_paths"),
    ],
)
def test_a_mistake_is_named_however_it_is_made(name, value, words, tmp_path):
    with pytest.raises(ConfigError, match=words):
        CodeExecCfg(**{name: value})
    with pytest.raises(ConfigError, match=words):
        setattr(CodeExecCfg(), name, value)
    (tmp_path / "c.json").write_text(json.dumps({name: value}))
    with pytest.raises(ConfigError, match=words):
        load(tmp_path / "c.json")


def test_unknown_ids_and_files_suggest_the_nearest(tmp_path):
    (tmp_path / "mine.yaml").write_text("timeout: 1")
    with pytest.raises(ConfigError, match="Did you mean 'python'"):
        load("pyhton")
    with pytest.raises(ConfigError, match=r"mine\.yml.*'mine\.yaml'"):
        load(tmp_path / "mine.yml")


def test_extends_and_relative_paths_start_at_the_file(tmp_path):
    (tmp_path / "base.json").write_text('{\n\t"extends": "python", "timeout": 2, "elipsis": "~"}')
    (tmp_path / "top.yaml").write_text(
        "extends: base.json\ntimeout: 0.5\nsandbox: off\nread_paths: [data]"
    )
    cfg = load(str(tmp_path / "top.yaml"))
    assert (cfg.timeout, cfg.elipsis, cfg.sandbox) == (0.5, "~", "off")
    assert cfg.read_paths == (str(tmp_path / "data"),)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_files_as_windows_saves_them(encoding, tmp_path):
    (tmp_path / "c.yaml").write_bytes("timeout: 3\r\n\r\nelipsis: …".encode(encoding))
    assert load(tmp_path / "c.yaml") == CodeExecCfg(timeout=3, elipsis="…")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("extends: c.yaml", "circle"),
        ("extend: python", "Did you mean 'extends'"),
        ("extends: pyton", "Did you mean 'python'"),
        ("timeout: 1\ntimeout: 2", "twice"),
        ("", "must hold settings"),
        ("- timeout", "must hold settings"),
        ("timeout: [", "neither JSON nor plain YAML"),
        ("preamble: !!python/object/apply:os.getpid []", "plain YAML"),
        ("timeout: " + "[" * 50, "nests deeper"),
        ("[" * 50_000, "nests deeper"),
        ("a: &a [1]\nb: [" + "*a, " * 50 + "]", "aliases"),
        ("#" * 200_000, "larger than"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_refused_by_name(text, words, tmp_path):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(ConfigError, match=words) as caught:
        load(tmp_path / "c.yaml")
    assert "c.yaml" in str(caught.value)
