"""A hand-written aiohttp loop, with no validation and no retries."""

import json
from contextlib import asynccontextmanager

import aiohttp
from common import KEY, PROMPT, URL, add, main

ENDPOINT = f"{URL}/chat/completions"
NUMBERS = {"a": {"type": "integer"}, "b": {"type": "integer"}}
SCHEMA = {"type": "object", "properties": NUMBERS, "required": ["a", "b"]}
FUNCTION = {"name": "add", "description": add.__doc__, "parameters": SCHEMA}


async def stream(http, body, on_chunk):
    parts, rest = [], b""
    async with http.post(ENDPOINT, json={**body, "stream": True}) as response:
        async for block in response.content.iter_any():
            *lines, rest = (rest + block).split(b"\n")
            for line in lines:
                if line.startswith(b"data: {"):
                    for choice in json.loads(line[6:].decode())["choices"]:
                        if text := choice["delta"].get("content"):
                            on_chunk(text)
                            parts.append(text)
    return "".join(parts)


@asynccontextmanager
async def agent(model, db, limit):
    async def run(session, on_chunk=None):
        messages = [{"role": "user", "content": PROMPT}]
        tools = [{"type": "function", "function": FUNCTION}]
        body = {"model": model, "messages": messages, "tools": tools}
        if on_chunk:
            return await stream(http, body, on_chunk)
        while True:
            async with http.post(ENDPOINT, json=body) as response:
                message = (await response.json())["choices"][0]["message"]
            if not message.get("tool_calls"):
                return message["content"]
            messages.append(message)
            for call in message["tool_calls"]:
                result = await add(**json.loads(call["function"]["arguments"]))
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})

    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=200),
        headers={"Authorization": f"Bearer {KEY}"},
        raise_for_status=True,
    ) as http:
        yield run


main(agent)
