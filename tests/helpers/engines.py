"""A scripted model behind a loopback server, with the habits of the real engines."""

import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import MappingProxyType

import openai


class Tokenizer:
    """Bytes, with merges that straddle markers and lines as real vocabularies' do."""

    BOS, END = 256, 257
    all_special_ids = (BOS, END)
    bos_token = "<s>"
    WORDS = ("<s>", "<|im_end|>", "```\n\n", "```", ")\n", ">\n", "output", "python", "\n\n", ": W")

    def encode(self, text, add_special_tokens=True, split_special_tokens=False):
        words = self.WORDS[2 * split_special_tokens :]
        ids = [self.BOS] * add_special_tokens
        for piece in re.findall("|".join(map(re.escape, words)) + "|.", text, re.DOTALL):
            ids += [256 + self.WORDS.index(piece)] if piece in words else piece.encode()
        return ids

    def decode(self, ids, **options):
        data = b"".join(bytes([n]) if n < 256 else self.WORDS[n - 256].encode() for n in ids)
        return data.decode(errors="replace")

    def apply_chat_template(self, messages, **options):
        return "<s>" + "".join(f"{message['content']}<|im_end|>" for message in messages)


class Engine:
    """`script` is a list of replies, or a function from the request's body to one.

    A reply is text, a chat message, a list of raw events, or (HTTP status, error message), which
    may have headers as a third. On the Responses API, it is a `response` or a list of raw events.
    """

    usage = MappingProxyType({})
    """More counts to report with a text."""

    def __init__(
        self, script, stops="remove", refuses=(), repeats=False, context=None, drops=False
    ):
        self.script, self.stops, self.refuses = script, stops, refuses
        self.repeats, self.context, self.drops = repeats, context, drops
        self.requests = []

    def reply(self, body):
        self.requests.append(body)
        if refused := [name for name in self.refuses if name in body]:
            return 400, f"Unsupported parameter: '{refused[0]}' is not supported with this model."
        if len(body.get("stop", [])) > 4:
            return 400, "At most 4 stops."
        if self.context and len(body["prompt"]) + body["max_tokens"] > self.context:
            return 400, "Requested token count exceeds the model's maximum context length."
        return self.script(body) if callable(self.script) else self.script.pop(0)

    def tokens(self, body, reply):
        """The pieces of text, their ids, and the finish reason."""
        tokenizer, text, pieces, ids = Tokenizer(), "", [], []
        limit = body.get("max_tokens") or body["max_completion_tokens"]
        for id_ in tokenizer.encode(reply, add_special_tokens=False):
            ids.append(id_)
            pieces.append(tokenizer.decode([id_]))
            text += pieces[-1]
            hits = [text.index(stop) for stop in body.get("stop", []) if stop in text]
            if hits and self.stops != "ignore":
                if self.stops == "remove":
                    pieces = [*text[: min(hits)]]
                return pieces, ids, "length" if len(ids) == limit else "stop"
            if len(ids) == limit:
                return pieces, ids, "length"
        return pieces, ids, "stop"

    def messages(self, body, reply):
        if isinstance(reply, list):  # Events, to be sent as they are.
            return reply
        if "input" in body:
            return list(response_events(reply)) if body.get("stream") else [reply]
        if isinstance(reply, dict):
            last = {"finish_reason": (reply := dict(reply)).pop("finish_reason", "stop")}
            if not body.get("stream"):
                return [{"choices": [{"message": reply} | last]}]
            return [*({"choices": [{"delta": d}]} for d in deltas(reply)), {"choices": [last]}]
        pieces, ids, finish = self.tokens(body, reply)
        if self.repeats and body["messages"][-1]["role"] == "assistant":
            pieces = [*body["messages"][-1]["content"], *pieces]
        last = {"finish_reason": finish}
        if body.get("return_token_ids"):
            pieces = []
            last |= {"token_ids": ids, "logprobs": {"token_logprobs": [-n / 1000 for n in ids]}}

        def choice(text):
            key = "delta" if body.get("stream") else "message"
            return {key: {"content": text}} if "messages" in body else {"text": text}

        usage = {"usage": {"completion_tokens": len(ids), **self.usage}}
        if not body.get("stream"):
            return [{"choices": [choice("".join(pieces)) | last], **usage}]
        stream = [{"choices": [choice(piece)]} for piece in pieces]
        ending = [{"choices": [choice("") | last]}, {"choices": [], **usage}]
        return stream if self.drops else stream + ending  # With no [DONE], as transformers serve.

    @contextmanager
    def serving(self):
        engine = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                reply, status, headers = engine.reply(body), 200, {}
                if isinstance(reply, tuple):
                    status, payload = reply[0], json.dumps({"error": {"message": reply[1]}})
                    headers = dict(*reply[2:])
                elif body.get("stream"):
                    payload = "".join(
                        f"data: {json.dumps(m)}\n\n" for m in engine.messages(body, reply)
                    )
                else:
                    payload = json.dumps(engine.messages(body, reply)[0])
                self.answer(status, payload, headers.items())

            def do_GET(self):
                self.answer(200, json.dumps({"data": [{"id": "m"}]}))

            def answer(self, status, payload, headers=()):
                with suppress(ConnectionError):
                    self.send_response(status)
                    self.send_header("Content-Type", "application/json")
                    for header in headers:
                        self.send_header(*header)
                    self.end_headers()
                    self.wfile.write(payload.encode())

            def log_message(self, *args):
                pass

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            server.socket.listen(128)
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            self.url = f"http://127.0.0.1:{server.server_port}/v1"
            try:
                with openai.OpenAI(base_url=self.url, api_key="k", max_retries=0) as client:
                    yield client
            finally:
                server.shutdown()


def deltas(message):
    """A message as a stream sends it: its texts in pieces, and each call under its index."""
    for key, value in message.items():
        if key == "tool_calls":
            for index, call in enumerate(value):
                opening = call | {"index": index, "function": {"name": call["function"]["name"]}}
                yield {"tool_calls": [opening]}
                for piece in re.findall(".{1,5}", call["function"]["arguments"], re.DOTALL):
                    yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}
        elif isinstance(value, str) and key != "role":
            yield from ({key: piece} for piece in re.findall(".{1,4}", value, re.DOTALL))
        else:
            yield {key: value}


def response(*items, status="completed", n_tokens=20, **fields):
    """A reply of the Responses API. An item that is a text becomes a message."""
    output = [
        {"type": "message", "id": f"msg{n}", "role": "assistant", "status": "completed"}
        | {"content": [{"type": "output_text", "text": item, "annotations": []}]}
        if isinstance(item, str)
        else item
        for n, item in enumerate(items)
    ]
    return {"status": status, "output": output, "usage": {"output_tokens": n_tokens}} | fields


def function_call(call_id, code, **fields):
    names = {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id}
    return names | {"name": "run_python", "arguments": json.dumps({"code": code})} | fields


def response_events(reply):
    yield {"type": "response.created", "response": {"status": "in_progress", "output": []}}
    for item in reply["output"]:
        kind = "output_text" if item["type"] == "message" else "reasoning_summary_text"
        for part in item.get("content") or item.get("summary") or ():
            for piece in re.findall(".{1,4}", part["text"], re.DOTALL):
                yield {"type": f"response.{kind}.delta", "delta": piece}
        yield {"type": "response.output_item.done", "item": item}
    # As vLLM does: the last event has new ids, and is "completed" for a cancelled reply too.
    kind = reply["status"].replace("cancelled", "completed")
    output = [item | {"id": "new"} for item in reply["output"]]
    yield {"type": f"response.{kind}", "response": reply | {"output": output}}


def calling(*arguments, name="run_python", **fields):
    texts = [json.dumps(each) if isinstance(each, dict) else each for each in arguments]
    calls = [
        {"id": f"c{n}", "type": "function", "function": {"name": name, "arguments": text}}
        for n, text in enumerate(texts)
    ]
    return {"role": "assistant", "content": None, "tool_calls": calls} | fields


def saying(text, **fields):
    return {"role": "assistant", "content": text} | fields


def replies(*texts):
    """A plain function as a model."""
    queue = list(texts)
    return lambda text: queue.pop(0)
