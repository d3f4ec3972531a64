"""The page that `view` and `verify --html` write, in a real browser."""

import base64
import io
import json
import os
import shutil

import nbformat
import pytest
from support import cell, cli, eventually, output, write_rows

import dart_exec
from dart_exec.reports import page as page_module
from dart_exec.rollouts.backends.figures import figures_message

pytestmark = pytest.mark.programs

webdriver = pytest.importorskip("selenium.webdriver")

TRAP = "</script><img src=x onerror=\"document.title='!'\"> [a](javascript:1) ![b](http://b/)"
TRAP += " $\\text{<img src=y>} \\href{javascript:1}{x}$ $\\includegraphics{z}$"
TRACEBACK = 'Traceback (most recent call last):\n  File "<cell>", line 1\n{}: it failed'
IPYTHONS = "-" * 75 + " \x1b[31m{0}\x1b[0m     Traceback (most recent call last) In[1]\n {0}: no"


@pytest.fixture(scope="module")
def browser():
    if not (driver := shutil.which("chromedriver")):
        assert not os.environ.get("DART_EXEC_ALL_PROGRAMS"), "CI has lost its browser"
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    flags = (
        "headless disable-gpu disable-background-networking disable-component-update no-first-run"
    )
    for flag in [*flags.split(), *(["no-sandbox"] if os.geteuid() == 0 else [])]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


class Reader:
    """Someone who uses the page. They see only what is visible."""

    def __init__(self, browser, folder):
        self.browser, self.folder = browser, folder
        self.resize(1300)

    def view(self, rows, address="", **options):
        file = write_rows(self.folder / "run.jsonl", rows)
        dart_exec.view(file, self.folder / "page.html", **options)
        self.open(address)

    def open(self, address=""):
        self.browser.get("about:blank")
        self.browser.get(f"{(self.folder / 'page.html').as_uri()}#{address}")

    def resize(self, width):
        size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def one(self, selector):
        return self.browser.find_element("css selector", selector)

    def texts(self, selector):
        return [each.text for each in self.all(selector)]

    def ids(self):
        return [place.partition(" · ")[0] for place in self.texts(".entry .place")]

    def choose(self, menu, value):
        self.one(f'#{menu} [value="{value}"]').click()

    def search(self, words):
        self.one("#search").send_keys(words)
        asked = "return new URLSearchParams(location.hash.slice(1)).get('search')"
        assert eventually(lambda: self.browser.execute_script(asked) == words)

    def press(self, key):
        webdriver.ActionChains(self.browser).send_keys(key).perform()

    def top(self, element):
        return self.browser.execute_script(
            "return arguments[0].getBoundingClientRect().top", element
        )

    def sees(self, element):
        """Whether the start of the element is on the screen, and nothing covers it."""
        script = """const {left, top} = arguments[0].getClientRects()[0];
            return arguments[0].contains(document.elementFromPoint(left + 5, top + 5))"""
        return self.browser.execute_script(script, element)

    def scroll_to(self, element):
        self.browser.execute_script("arguments[0].scrollIntoView()", element)

    def line(self, id_):
        return self.browser.find_element("xpath", f"//nav//span[starts-with(., '{id_} ·')]")

    def style(self, selector, name):
        return self.one(selector).value_of_css_property(name)


@pytest.fixture
def reader(browser, tmp_path):
    yield Reader(browser, tmp_path)
    assert browser.get_log("browser") == []


def solved(id_, text, *, correct=True, answer="1", problem="P", **sample):
    """A row as `solve` writes it."""
    sample = {"sample": 0, "end": "answer", "error": "", "cells": []} | sample
    sample |= {"text": text, "answer": answer, "correct": correct}
    record = {"problem": problem, "reference": ["1"], "rollouts": [sample]}
    return {"id": id_, "dart_exec_solve": record}


def test_the_address_holds_the_view(reader):
    rows = [solved(f"r{n}", "cat" if n < 4 else "dog", correct=n % 2 == 0) for n in range(6)]
    reader.view(rows)

    def seen():
        controls = [reader.one(each).get_property("value") for each in ("#search", "#verdict")]
        return controls, reader.ids(), reader.texts("#transcript h2 > :last-child")

    history = [seen()]
    for act in (
        lambda: reader.search("cat"),
        lambda: reader.choose("verdict", "wrong"),
        lambda: reader.all(".entry")[1].click(),
    ):
        act()
        history.append(seen())
    assert history[-1] == (["cat", "wrong"], ["r1", "r3"], ["r3"])
    address = reader.browser.current_url
    reader.browser.refresh()
    assert seen() == history.pop()
    for earlier in reversed(history):
        reader.browser.back()
        assert eventually(lambda: seen() == earlier)  # noqa: B023
    reader.open(address.partition("#")[2])
    assert seen() == (["cat", "wrong"], ["r1", "r3"], ["r3"])


def test_failures_are_counted_filtered_and_look_like_failures(reader):
    outputs = {
        "fine": ["Error: 0.01"],
        "names": [TRACEBACK.format("NameError"), "2", IPYTHONS.format("NameError")],
        "keys": [TRACEBACK.format("KeyError")],
    }
    texts = {id_: "".join(cell("f()") + output(x) for x in said) for id_, said in outputs.items()}
    reader.view([{"id": id_, "text": text} for id_, text in texts.items()])
    assert reader.texts("#failure option")[1:] == [
        "any failure (2)",
        "NameError (1)",
        "KeyError (1)",
    ]
    reader.choose("failure", "NameError")
    assert reader.ids() == ["names"]
    reader.one(".entry").click()
    assert reader.texts(".cell .badge") == ["NameError"] * 2
    assert reader.texts(".traceback b")[0] == "NameError: it failed"
    failed, fine = (reader.style(x, "background-color") for x in (".traceback", "[class=output]"))
    assert failed != fine


def test_a_menu_counts_the_transcripts_that_the_other_filters_leave(reader):
    failed = cell("f()") + output(TRACEBACK.format("KeyError"))
    texts = [failed * 3 + "cat", failed + "dog", failed + "cat", "cat"]
    reader.view([solved(f"r{n}", text, correct=n < 2) for n, text in enumerate(texts)])
    assert reader.texts("#failure option")[2] == "KeyError (3)"
    reader.choose("verdict", "right")
    assert reader.texts("#failure option")[2] == "KeyError (2)"
    reader.search("cat")
    reader.choose("failure", "KeyError")
    assert (reader.texts("#failure option")[2], reader.ids()) == ("KeyError (1)", ["r0"])
    assert reader.texts("#verdict option")[1:] == ["right (1)", "wrong (1)"]


def test_problems_have_a_score_a_filter_and_links_among_their_samples(reader):
    verdicts = {"a": [True, True], "b": [False, True, False], "c": [False, False], "": [True] * 2}
    rows = [
        solved(f"{name}{n}", "text", correct=each[n], problem=name)
        for n in range(3)
        for name, each in verdicts.items()
        if n < len(each)
    ]
    reader.view(rows)
    assert reader.texts(".score")[:3] == ["2 of 2 right", "1 of 3 right", "0 of 2 right"]
    assert reader.one("#tally").text == "9 of 9 transcripts · 5 problems"
    for how, ids in {"always": "a0 0 a1 1", "never": "c0 c1", "sometimes": "b0 b1 b2"}.items():
        reader.choose("solved", f"{how} right")
        assert reader.ids() == ids.split()
    reader.choose("verdict", "wrong")
    reader.one(".entry").click()
    assert reader.texts(".siblings > *") == ["This problem: 1 of 3 right", "1", "2", "3"]
    reader.one(".siblings .good").click()
    assert reader.texts("#transcript h2 > *") == ["right", "b1"]
    assert reader.texts(".siblings [aria-current]") == ["2"]


def test_the_page_says_what_made_the_run(reader):
    rows = [solved(f"r{n}", "text") for n in range(3)]
    for row, model in zip(rows, ["<b>", "<b>", "other"], strict=True):
        sampling = {"temperature": 0, "seed": None, "stop": []}
        run = {"version": "1.2", "dialect": {}, "model": model, "sampling": sampling}
        row["dart_exec_solve"]["run"] = run
    reader.view(rows)
    expected = [f"{model} · temperature 0 · dart_exec 1.2" for model in ("<b>", "other")]
    assert reader.texts("#runs p") == expected


@pytest.mark.parametrize("width", [1300, 380])
def test_a_reload_keeps_the_place_in_a_long_list(reader, width):
    reader.resize(width)
    reader.view([solved(f"r{n}", "text", problem=f"P{n}") for n in range(1100)])
    reader.one("#more").click()
    reader.scroll_to(reader.line("r70"))
    reader.browser.refresh()
    assert reader.sees(reader.line("r71"))
    reader.open("open=1001")
    reader.browser.refresh()
    reader.press("k")
    reader.one("#close").click()
    assert reader.sees(reader.line("r999")) and len(reader.all(".entry")) < 200
    reader.one("#earlier").click()
    assert reader.sees(reader.line("r949"))


def test_the_reader_keeps_their_place_when_thoughts_or_the_source_are_shown(reader):
    thought = "<think>" + "Hm.\n\n" * 30 + "</think>" + "$$\\frac{1}{2}$$\n" * 3
    text = "".join(thought + cell(f"f({n})") + output("1\n" * 5) for n in range(20))
    reader.view([solved("a", text)], "open=1")
    reader.scroll_to(reader.all(".cell")[10])
    before = reader.top(reader.all(".cell")[10])
    for key, n_open in ("t", 20), ("s", 20), ("t", 0), ("s", 0):
        reader.press(key)
        assert len(reader.all(".passage[open]")) == n_open
        assert reader.top(reader.all(".cell")[10]) == pytest.approx(before, abs=3)


def test_the_next_failure_is_in_view_however_long_its_cell(reader):
    long_cell = cell("x = 1\n" * 90)
    said = ["1\n" * 200 + TRACEBACK.format("KeyError"), "2", TRACEBACK.format("NameError")]
    reader.view([solved("a", "".join(long_cell + output(each) for each in said))], "open=1")
    for number in 0, 1, 0:
        reader.press("f")
        assert [reader.sees(each) for each in reader.all(".traceback b")].index(True) == number


def test_a_plain_power_is_not_typeset_as_another_number(reader):
    answers = ["2^10", "e^(x+1)", "x^-1", "a_12", r"3 \cdot 2^10", "$2^10$"]
    reader.view([solved("a", "text", answer=each) for each in [*answers, "2^{10}"]], "open=1")
    for answer in answers:
        assert (reader.texts(".answer dd"), reader.all(".katex")) == ([answer], [])
        reader.press("j")
    assert reader.all(".answer .katex")


def png(width):
    file = io.BytesIO()
    pytest.importorskip("PIL.Image").new("RGB", (width, 5)).save(file, "png")
    return file.getvalue()


def test_figures_are_pictures_but_no_other_image_is(reader):
    call = {"id": "a", "function": {"name": "python", "arguments": {"code": "plot()"}}}
    svg = base64.b64encode(b"<svg xmlns='http://www.w3.org/2000/svg'/>").decode()
    urls = ["http://127.0.0.1/a.png", *(f"data:image/{x};base64,{svg}" for x in ("svg+xml", "png"))]
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    parts.append({"type": "image", "source": {"data": base64.b64encode(png(7)).decode()}})
    chat = [
        {"role": "user", "content": parts},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "drawn"},
        figures_message([png(8), png(9)]),
        {"role": "assistant", "content": "Done."},
    ]
    reader.view([solved("a", "Done.", messages=chat)], "open=1")
    assert [each.get_property("naturalWidth") for each in reader.all("img")] == [7, 8, 9]
    assert len(reader.all(".cell + img + img + .passage")) == 1
    assert len(reader.all("[data-role='other content']")) == 3
    assert not reader.browser.execute_script("return performance.getEntriesByType('resource')")


def test_a_notebooks_figures_are_pictures(reader):
    data = {"image/png": base64.encodebytes(png(8)).decode(), "text/html": TRAP}
    shown = nbformat.v4.new_output("display_data", data)
    cells = [nbformat.v4.new_code_cell("pass", outputs=[shown], execution_count=1)]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), reader.folder / "a.ipynb")
    cli("verify", reader.folder / "a.ipynb", "--html", reader.folder / "page.html")
    reader.open("open=1")
    assert [each.get_property("naturalWidth") for each in reader.all("img")] == [8]


def test_a_long_harmony_transcript(reader):
    def turn(code, printed):
        return (
            f"<|channel|>analysis<|message|>Let me try {code}.<|end|><|start|>assistant"
            f"<|channel|>analysis to=python code<|message|>{code}<|call|>"
            f"<|start|>python to=assistant<|channel|>analysis<|message|>{printed}<|end|>"
            "<|start|>assistant"
        )

    said = [IPYTHONS.format("KeyError") if n in (19, 39) else n for n in range(50)]
    text = "".join(turn(f"f({n})", each) for n, each in enumerate(said))
    text += "<|channel|>final<|message|>It is **7**, as 2*3*4 is not.<|return|>"
    reader.view([{"text": text}], "open=1", config="harmony")
    assert reader.texts(".cell h3 > :first-child") == [f"Cell {n + 1}" for n in range(50)]
    assert reader.texts(".role")[-2:] == ["THOUGHT", "ASSISTANT"]
    assert reader.texts(".prose") == ["It is 7, as 2*3*4 is not."]
    assert reader.texts("strong") == ["7"]
    assert not any(mark in reader.one("#transcript").text for mark in ("<|", "think>", "[31m"))
    in_view = "return document.activeElement.getBoundingClientRect().top < innerHeight / 2"
    for expected in "Cell 20", "Cell 40", "Cell 20":
        reader.one("#next-failure").click()
        assert reader.browser.switch_to.active_element.text.startswith(expected)
        assert reader.browser.execute_script(in_view)
    reader.one("#thoughts").click()
    assert reader.texts(".prose")[0] == "Let me try f(0)."


def test_a_thought_in_tags_or_in_a_field_is_folded(reader):
    chat = [{"role": "assistant", "reasoning_content": "Hm.", "content": "Yes."}]
    reader.view([{"text": "<think>Hm.</think>Yes."}, {"text": chat}], field="text")
    for entry in reader.all(".entry"):
        entry.click()
        assert reader.texts(".role") == ["THOUGHT", "ASSISTANT"]
        assert reader.texts(".prose") == ["Yes."]


def test_markdown_drops_no_sign(reader):
    lines = ["A = 2*π*r", "15*13*...*1, 2*.5*4", "x**2 + y**2 in __init__", "# of ways = 5"]
    reader.view([solved("a", "\n\n".join([*lines, "The answer is **42**."]))], "open=1")
    assert reader.texts("[data-role=assistant] .prose > *") == [*lines, "The answer is 42."]
    reader.search('"answer is 42"')
    assert reader.texts("#transcript mark") == ["answer is", "42"]


def test_only_the_models_own_tags_make_a_thought(reader):
    asked = "<|im_start|>user\nUse <think> </think> tags.<|im_end|><|im_start|>assistant\n"
    call = '<tool_call>\n{"name": "run_python", "arguments": {"code": "1"}}\n</tool_call>'
    texts = [f"{asked}One.{call}Two.</think>Done.", "We parse `<think>`. Done."]
    reader.view([{"text": text} for text in texts], "open=1", config="hermes", field="text")
    assert reader.texts(".role") == ["USER", "THOUGHT", "THOUGHT", "ASSISTANT"]
    assert reader.texts(".prose") == ["Use <think> </think> tags.", "Done."]
    reader.one("#next").click()
    assert reader.texts(".prose") == ["We parse <think>. Done."]


def test_a_part_of_a_message_that_is_not_text_is_shown_too(reader):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,QUJD"}}
    chat = [{"role": "user", "content": [image]}, {"role": "assistant", "refusal": "No way."}]
    reader.view([{"text": chat}], "open=1", field="text")
    picture, refusal = reader.texts(".prose")
    assert "image/png;base64,…" in picture and "No way." in refusal


def test_a_passage_of_endless_formulas_is_typeset_in_part(reader):
    reader.view([solved("a", "$x$ and " * 500 + "$last$")], "open=1")
    assert len(reader.all(".katex")) == 400 and reader.texts(".prose")[-1].endswith("$last$")


def test_verify_puts_both_outputs_side_by_side(reader):
    code, lines = "print('line\\n' * 99, 'sum', 6 * 7)", "line\n" * 99
    text = cell("1") + output("1") + cell(code) + output(f"{lines} sum 41")
    file = write_rows(reader.folder / "in.jsonl", [{"text": text}])
    out, page = reader.folder / "out.jsonl", reader.folder / "page.html"
    assert cli("verify", file, "-o", out, "--html", page).returncode == 1
    for _ in "the report", "view's page":
        reader.open("verdict=different&open=1")
        assert [text[-6:] for text in reader.texts(".pair pre")] == ["sum 41", "sum 42"]
        assert reader.texts(".pair .gap") == ["⋯ 92 equal lines ⋯"] * 2
        assert (reader.texts("del"), reader.texts("ins")) == (["41"], ["42"])
        recorded, actual = (each.rect for each in reader.all(".pair pre"))
        assert recorded["y"] == actual["y"] and recorded["x"] < actual["x"]
        dart_exec.view(out, page, overwrite=True)


def test_a_formula_is_typeset_or_else_shown_as_its_source(reader):
    typeset = {
        r"\[\begin{aligned} a &= 1 \\ b &= 2 \end{aligned}\]": "b=2",
        r"\begin{align*} a &= 1 \\ c &= 3 \end{align*}": "c=3",
        r"$50% + 7$": "50%+7",
        r"$1 + \phantom{0} 8$": "8",
        r"$\cancel{9} + 4$": "9+4",
        r"$5 \not= 6$": "=6",
    }
    broken = r"$\nosuch{kept} + 1$"
    answer = r"\frac{1}{2}" + " + x" * 100 + " + 345"
    text = "\n\n".join([*typeset, broken, "It costs $5 or $6."])
    reader.view([solved("a", text, answer=answer)], "open=1")
    drawn = ["".join(each.split()) for each in reader.texts(".prose .katex-html")]
    for text, expected in zip(drawn, typeset.values(), strict=True):
        assert set(expected) <= set(text) and "\\" not in text
    assert reader.texts(".latex") == [broken]
    assert "It costs $5 or $6." in reader.one("#transcript").text
    assert reader.all(".answer .mfrac") and reader.one(".answer .katex-html").text.endswith("345")
    reader.one("#source").click()
    assert reader.one(".answer dd").text == answer


@pytest.mark.parametrize("is_graded", [False, True])
def test_results_that_came_out_of_order_are_under_their_calls(reader, is_graded):
    def call(id_):
        function = {"name": "python", "arguments": json.dumps({"code": f"code_{id_}"})}
        return {"id": id_, "type": "function", "function": function}

    chat = [
        {"role": "user", "content": "Q"},
        {"role": "assistant", "content": "", "tool_calls": list(map(call, "abc"))},
        *({"role": "tool", "tool_call_id": id_, "content": f"from {id_}"} for id_ in "cab"),
        {"role": "assistant", "content": r"\boxed{1}"},
    ]
    rows = [{"messages": chat, "answer": 1}]
    if is_graded:
        dart_exec.grade(write_rows(reader.folder / "in.jsonl", rows), reader.folder / "out.jsonl")
        rows = [json.loads((reader.folder / "out.jsonl").read_text())]
    reader.view(rows, "open=1")
    assert reader.texts(".cell pre") == [x for id_ in "abc" for x in (f"code_{id_}", f"from {id_}")]


def test_a_search_finds_and_marks_words_ids_and_text_deep_in_an_output(reader):
    long_id, filler = "set/" * 30 + "tail77", "0123456789\n" * 10_000
    reader.view(
        [
            solved("both", "The Quick fox, and a lazy dog."),
            solved("one", "Quick!"),
            solved(long_id, cell("f()") + output(f"{filler}needle\n{filler}")),
        ]
    )
    for words, id_, marks in [
        ("dog quick", "both", ["Quick", "dog"]),
        ('"lazy dog"', "both", ["lazy dog"]),
        ("tail77", long_id, ["tail77"]),
        ("needle", long_id, ["needle"]),
    ]:
        reader.search(words)
        assert reader.ids() == [id_] and reader.all(".entry mark")
        reader.one(".entry").click()
        assert reader.texts("#transcript mark") == marks
        reader.one("#clear").click()
    reader.search("0123 needle")
    assert reader.browser.find_elements("xpath", "//article//mark[.='needle']")


def test_sorting_and_the_charts_sizes_and_units(reader):
    sizes = {"a": (300, 1, 0.5), "b": (20, 3, 9.0), "c": (1000, 2, 3.0)}
    rows = [
        solved(id_, (cell("1") + output("1")) * cells, tokens=tokens, seconds=seconds)
        for id_, (tokens, cells, seconds) in sizes.items()
    ]
    reader.view(rows)
    for order, expected in {"-tokens": "cab", "cells": "acb", "-seconds": "bca"}.items():
        reader.choose("sort", order)
        assert reader.ids() == list(expected)
    assert reader.texts(".entry .facts")[0] == "3 cells · 20 tokens · 9 s"
    charts = {each.split("\n")[0]: each.split("\n")[1:] for each in reader.texts("figure")}
    assert charts["Verdicts"] == ["transcripts", "right", "3"]
    assert charts["Length in tokens"][:3] == ["transcripts", "16\u201331", "1"]
    assert "8\u201316 s" in charts["Time in seconds"]


def test_users_text_stays_text_and_nothing_is_requested(reader):
    text = f"{TRAP}\n{cell(TRAP)}{output(TRAP)}"
    reader.view([solved(TRAP, text, answer=TRAP, problem=TRAP) | {TRAP: "x"}], "open=1&search=img")
    assert reader.texts(".cell pre") == [TRAP, TRAP]
    assert not reader.all("img, a, [href], [src]") and reader.browser.title == "run.jsonl"
    assert not reader.browser.execute_script("return performance.getEntriesByType('resource')")


def test_a_full_page_says_what_it_lacks_and_keeps_a_rare_verdict(reader, monkeypatch):
    monkeypatch.setattr(page_module, "MOST_ENTRIES", 60)
    monkeypatch.setattr(page_module, "RARE_ENTRIES", 5)
    reader.view([solved(f"r{n}", "text", correct=n != 69) for n in range(70)])
    assert "69 right, 1 wrong. Left out: 9 transcripts" in reader.one("#summary").text
    assert len(reader.all(".entry")) == 50
    reader.one("#more").click()
    assert reader.texts(".entry:last-child .head") == ["wrong\nr69 · line 70\n69 of 70 right"]


def test_wide_and_narrow_and_light_and_dark(reader):
    reader.view([solved("a", "x" * 500 + cell("y" * 500) + "$$" + "z + " * 200 + "1$$")], "open=1")
    assert reader.one("#list").is_displayed() and reader.one("#search").is_displayed()
    reader.resize(380)
    assert not reader.one("#list").is_displayed()
    assert reader.one("#sample").get_property("scrollWidth") <= 380
    reader.one("#close").click()
    assert reader.one("#list").is_displayed()
    colours = set()
    for scheme in "dark", "light":
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        reader.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        colours.add(reader.style("body", "background-color"))
    assert len(colours) == 2
