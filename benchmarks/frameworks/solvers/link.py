"""A solver's end of the pipe to tasks.py: one JSON object to a line."""

import json
import sys
import threading

_out, sys.stdout = sys.stdout, sys.stderr  # whatever a framework prints must stay out of the pipe
_one_at_a_time = threading.Lock()

JOB = json.loads(sys.stdin.readline())
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}


def call(name, arguments, error):
    """Runs a tool. If it fails, raises `error` with the message."""
    with _one_at_a_time:
        print(
            json.dumps({"name": name, "arguments": arguments}, default=str), file=_out, flush=True
        )
        result = json.loads(sys.stdin.readline())
    if result["failed"]:
        raise error(result["text"])
    return result["text"]


def finish(answer, input_tokens, output_tokens):
    move = {"answer": str(answer), "tokens": [input_tokens, output_tokens]}
    print(json.dumps(move), file=_out, flush=True)
