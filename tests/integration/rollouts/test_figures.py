"""A cell's figures reach the model through the chat and Responses APIs."""

import base64
import json
import pickle
import re

import pytest
from engines import Engine, calling, function_call, response, saying
from support import cell, command, write_rows

import dart_exec
from dart_exec import ChatBackend, CodeExecCfg, Executor, ResponsesBackend, RolloutLoop

pytest.importorskip("PIL")

PICTURE = "from PIL import Image; display(Image.new('L', (2, 2)))"
NO_VISION = 400, "This model does not support image input."


@pytest.fixture(scope="module")
def executor():
    with Executor(CodeExecCfg(max_image_bytes=10**5)) as executor:
        yield executor


@pytest.fixture(params=["chat-tools", "chat-turns", "responses-tools", "responses-turns"])
def way(request):
    return request.param


def backend_of(way, client):
    api, form = way.split("-")
    if api == "chat":
        return ChatBackend(client, "m", tools=form == "tools")
    backend = ResponsesBackend(client, "m")
    backend.speaks = (form,)
    return backend


def painter(body):
    """It shows a figure, and then answers. With tools, a second call follows the figure's."""
    is_chat = "messages" in body
    if len(body["messages" if is_chat else "input"]) > 1:
        return saying("Done.") if is_chat else response("Done.")
    if "tools" not in body:
        return saying(cell(PICTURE)) if is_chat else response(cell(PICTURE))
    if is_chat:
        return calling({"code": PICTURE}, {"code": "1"})
    return response(function_call("c0", PICTURE), function_call("c1", "1"))


def figures_in(value):
    found = re.findall(r'"data:image/png;base64,([^"]+)"', json.dumps(value))
    return tuple(map(base64.b64decode, found))


def test_the_figures_follow_the_outputs_also_after_a_pickled_pause(executor, way, caplog):
    engine = Engine(lambda body: (500, "Down.") if len(engine.requests) == 2 else painter(body))
    with engine.serving() as client:
        loop = RolloutLoop(backend_of(way, client), executor)
        rollout = loop.run("Q", resume=pickle.loads(pickle.dumps(loop.run("Q"))))
    _, before, after = engine.requests
    *earlier, last = after.get("messages") or after["input"]
    assert (rollout.end, before, caplog.text) == ("answer", after, "")
    assert (figures_in(earlier), figures_in(last)) == ((), rollout.results[0].images)
    parts = ["text", "image_url"] if "chat" in way else ["input_text", "input_image"]
    assert (last["role"], [part["type"] for part in last["content"]]) == ("user", parts)


def test_a_server_that_refuses_figures_gets_the_text_and_is_asked_once(executor, way, caplog):
    engine = Engine(lambda body: NO_VISION if figures_in(body) else painter(body))
    with engine.serving() as client:
        loop = RolloutLoop(backend_of(way, client), executor)
        assert [loop.run("Q").end for _ in range(2)] == ["answer"] * 2
    assert [len(figures_in(body)) for body in engine.requests] == [0, 1, 0, 0, 0]
    assert "PIL.Image.Image" in json.dumps(engine.requests[-1])
    assert caplog.text.count("The server refuses figures") == 1


def test_a_server_that_has_taken_a_figure_is_offered_the_next_ones(executor):
    engine = Engine(lambda body: (413, "Big.") if len(engine.requests) == 4 else painter(body))
    with engine.serving() as client:
        loop = RolloutLoop(ChatBackend(client, "m"), executor)
        assert [loop.run("Q").end for _ in range(3)] == ["answer"] * 3
    assert [len(figures_in(body)) for body in engine.requests] == [0, 1, 0, 1, 0, 0, 1]


def gallery(body):
    """It shows two new figures in each of two cells, and then answers."""
    is_chat = "messages" in body
    n = json.dumps(body).count("Image.new")
    code = f"from PIL import Image\nfor n in (0, 1): display(Image.new('L', (2, 2), {2 * n} + n))"
    if n == 2 or "tools" not in body:
        return (saying if is_chat else response)("Done." if n == 2 else cell(code))
    return calling({"code": code}) if is_chat else response(function_call(f"c{n}", code))


@pytest.mark.parametrize(
    ("refusal", "most", "sizes"),
    [
        ((400, "At most 1 image(s) may be provided."), 1, [0, 2, 1, 4, 1]),
        ((400, "The images are unwelcome."), 2, [0, 2, 4, 3, 2]),
        ((413, "Big."), 3, [0, 2, 4, 3]),
        ([{"error": {"message": "Too many images."}}], 1, [0, 2, 1, 4, 3, 2, 1]),
    ],
)
def test_past_a_limit_the_oldest_figures_go(executor, way, refusal, most, sizes, caplog):
    engine = Engine(lambda body: refusal if len(figures_in(body)) > most else gallery(body))
    with engine.serving() as client:
        rollout = RolloutLoop(backend_of(way, client), executor).run("Q")
    shown = tuple(image for result in rollout.results for image in result.images)
    assert (rollout.end, len(set(shown))) == ("answer", 4)
    assert [len(figures_in(body)) for body in engine.requests] == sizes
    assert figures_in(engine.requests[-1]) == shown[-most:]
    assert caplog.text.count("The server refuses figures") == 1


def test_a_first_figure_that_is_too_large_does_not_hide_the_later_ones(executor):
    error = {"code": "image_too_large", "message": "No."}
    failed = response(status="failed", error=error)
    engine = Engine(lambda body: failed if len(engine.requests) == 2 else painter(body))
    with engine.serving() as client:
        loop = RolloutLoop(ResponsesBackend(client, "m"), executor)
        assert [loop.run("Q").end for _ in range(2)] == ["answer"] * 2
    assert [len(figures_in(body)) for body in engine.requests] == [0, 1, 0, 0, 1]


def test_the_images_of_the_prompt_are_never_dropped(executor):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    engine = Engine(lambda body: painter(body) if len(engine.requests) == 1 else NO_VISION)
    with engine.serving() as client:
        loop = RolloutLoop(ChatBackend(client, "m", tools=True), executor)
        rollout = loop.run([{"role": "user", "content": [image]}])
    assert [len(figures_in(body)) for body in engine.requests] == [1, 2, 1]
    assert (rollout.end, NO_VISION[1] in rollout.error) == ("backend_error", True)


def test_a_continued_message_cannot_carry_figures_and_says_so_once(executor, caplog):
    engine = Engine(painter)
    with engine.serving() as client:
        loop = RolloutLoop(ChatBackend(client, "m", continue_reply=True), executor)
        assert all(loop.run("Q").results[0].images for _ in range(2))
    assert (figures_in(engine.requests), caplog.text.count("cannot send to the model")) == ((), 1)


@pytest.mark.parametrize("flag", ["--chat", "--tools"])
def test_a_figure_that_the_model_saw_is_on_the_runs_page(tmp_path, flag):
    file, run = write_rows(tmp_path / "in.jsonl", [{"question": "Q"}]), tmp_path / "run.jsonl"
    (config := tmp_path / "config.yaml").write_text("max_image_bytes: 100000")
    engine = Engine(lambda body: painter(body | {"messages": engine.requests}))
    with engine.serving():
        command(
            "solve", file, flag, "-c", config, "-o", run, "--model", "m", "--base-url", engine.url
        )
    dart_exec.view(run, tmp_path / "run.html")
    [figure] = figures_in(engine.requests[-1])
    assert base64.b64encode(figure).decode() in (tmp_path / "run.html").read_text().replace(
        "\\/", "/"
    )
