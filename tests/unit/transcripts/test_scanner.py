import random
from functools import partial

import pytest
from marker_sets import MARKER_SETS, config
from support import cell, output

from dart_exec import CodeExecCfg, InputError
from dart_exec.transcripts.reader import Reader
from dart_exec.transcripts.scanner import Scanner


def scan(markers, text):
    scanner = Scanner(markers)
    return scanner.feed(text) + scanner.finished()[0]


def jumble(rng, markers, pieces):
    words = [*markers, *markers, "\n", "\n", "\n", "\r\n", " ", "`", "````", "x = 1", "py", "<"]
    words += ["````python\n", "\n````\n"]
    words += [marker[: len(marker) // 2] for marker in markers] + [" " * 50, "a" * 300]
    return "".join(rng.choices(words, k=pieces))


@pytest.mark.parametrize(
    ("text", "cells", "todo"),
    [
        ("Just words.", [], 1),
        ("```python\na\n```", ["a"], 0),
        (cell("a") + output("1"), ["a"], 1),
        (cell("a") + "```output\n1```", ["a"], 1),
        (cell("a") + "```output", ["a"], 0),
        (cell("a") + "```output\nmade u", ["a"], 1),
        (cell("a") + output("1") + output("2"), ["a"], 2),
        (cell("a") + cell("b") + output("1"), ["a", "b"], 1),
        (cell("  "), [], 1),
        ("```python\na\n``", [], 1),
        ("```python\na\n``` and so on", [], 1),
        ("```python\nabandoned\n" + cell("b"), ["b"], 0),
        ("See ```python blocks.\n" + cell("b"), ["b"], 0),
        ("So: ```PY\r\na\r\nb```\r\n", ["a\nb"], 0),
        ("```python3 a + b```", ["a + b"], 0),
        ("```pythonic\na\n```\n", [], 1),
        ("```\nstray fence\n" + cell("a"), ["a"], 0),
        ("````markdown\n" + cell("quoted") + "````\n" + cell("a"), ["a"], 0),
        ("````python\n'''\n```\n```python\n'''\n````", ["'''\n```\n```python\n'''"], 0),
        ("- item\n  ```python\n  if a:\n    b\n  ```\n", ["if a:\n  b"], 0),
        (cell("s = '''\n  \n'''"), ["s = '''\n  \n'''"], 0),
    ],
)
def test_readings(text, cells, todo):
    cfg = CodeExecCfg()
    assert (cfg.extract_cells(text), cfg.no_cells_todo(text)) == (cells, todo)


def test_tags_need_no_lines_of_their_own():
    cfg = config(MARKER_SETS[1])
    text = "Use <llm-code> tags. So <llm-code>print('<llm-code>')\nb</llm-code> gives"
    assert cfg.extract_cells(text) == ["print('<llm-code>')\nb"]


def test_a_closing_fence_waits_for_its_newline():
    scanner = Scanner(CodeExecCfg().markers)
    assert scanner.feed("```python\na\n```") == []
    assert [block.code for block in scanner.feed("\n")] == ["a"]


@pytest.mark.parametrize("markers", MARKER_SETS, ids=lambda markers: markers.input_begin)
def test_any_chunking_gives_the_same_blocks(markers):
    rng, found = random.Random(1), 0
    for _ in range(300):
        text = jumble(rng, markers, 40)
        scanner, reader, blocks, position = (
            Scanner(markers),
            Reader(partial(Scanner, markers)),
            [],
            0,
        )
        while position < len(text):
            size = rng.choice([1, 1, 2, 7, 100])
            blocks += scanner.feed(text[position : position + size])
            position += size
            if size == 100:
                assert reader.read(text[:position]) == Reader(partial(Scanner, markers)).read(
                    text[:position]
                )
        assert blocks + scanner.finished()[0] == scan(markers, text), repr(text)
        found += sum(bool(block.code) for block in blocks)
    assert found > 20


@pytest.mark.parametrize("filler", ["a", "`", " ", "```python ", "```python\n", "<llm-code"])
def test_no_text_is_read_more_than_a_bounded_number_of_times(filler):
    for markers in MARKER_SETS[:2]:
        scanner = Scanner(markers)
        scanner.feed(markers.input_begin + "\n")
        for _ in range(2000):
            scanner.feed(filler)
            assert len(scanner._text) < 300  # noqa: SLF001


def test_a_huge_transcript_is_refused():
    with pytest.raises(InputError, match="limit"):
        CodeExecCfg().extract_cells("a" * 16_000_001)
