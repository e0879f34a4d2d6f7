"""A scripted Chat Completions server on loopback. It prints its port, then serves.

The model's name is the script:
  steps-20[-50]   one call of `add` to a request, until 20 results are there [after 50 ms]
  chunks-2000     an answer in 2,000 chunks
"""

import asyncio
import json
import socket

from aiohttp import web

USAGE = {"prompt_tokens": 10, "completion_tokens": 10, "total_tokens": 20}


def decide(script, count, raw):
    """The tool to call, if any, and the pieces of its arguments or of the text."""
    # Counted in the bytes, so that the server stays quick under a 2,000-step prompt.
    smolagents = b'"final_answer"' in raw
    marks = [b"Observation:\\n"] if smolagents else [b'"role":"tool"', b'"role": "tool"']
    seen = sum(map(raw.count, marks))
    if smolagents:  # its system prompt has examples
        seen -= json.dumps(json.loads(raw)["messages"][0]).count("Observation:\\n")
    if script == "steps" and seen < count:
        return "add", [json.dumps({"a": seen, "b": 1})], seen
    pieces = ["tok "] * (count - 1) * (script == "chunks") + ["done"]
    if not smolagents:
        return None, pieces, seen
    pieces[0] = '{"answer": "' + pieces[0]
    pieces[-1] += '"}'
    return "final_answer", pieces, seen


async def complete(request):
    raw = await request.read()
    body = json.loads(raw)
    script, count, *delay = body["model"].split("-")
    tool, pieces, seen = decide(script, int(count), raw)
    if delay:
        await asyncio.sleep(int(delay[0]) / 1000)
    head = {"id": f"chatcmpl-{seen}", "created": 1700000000, "model": body["model"]}
    finish = "tool_calls" if tool else "stop"

    def message(text):
        if not tool:
            return {"role": "assistant", "content": text}
        function = {"name": tool, "arguments": text}
        call = {"index": 0, "id": f"call_{seen}", "type": "function", "function": function}
        return {"role": "assistant", "content": None, "tool_calls": [call]}

    if not body.get("stream"):
        choice = {"index": 0, "message": message("".join(pieces)), "finish_reason": finish}
        whole = {**head, "object": "chat.completion", "choices": [choice], "usage": USAGE}
        return web.json_response(whole)

    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)

    async def send(delta, reason=None, **extra):
        choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": reason}]
        chunk = {**head, "object": "chat.completion.chunk", "choices": choices, **extra}
        await response.write(f"data: {json.dumps(chunk)}\n\n".encode())

    await send(message(pieces[0]))
    for piece in pieces[1:]:
        more = {"tool_calls": [{"index": 0, "function": {"arguments": piece}}]}
        await send(more if tool else {"content": piece})
    await send({}, finish)
    await send(None, usage=USAGE)
    await response.write(b"data: [DONE]\n\n")
    return response


if __name__ == "__main__":
    app = web.Application(client_max_size=2**26)
    app.router.add_post("/v1/chat/completions", complete)
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    print(listener.getsockname()[1], flush=True)
    web.run_app(app, sock=listener, backlog=1024, print=None, access_log=None)
