"""The OpenAPI document, made from the routes and their forms."""

from __future__ import annotations

import re
import typing
from collections.abc import Sequence
from importlib.metadata import version

from pydantic.json_schema import models_json_schema

from thinkact.core.events import StoredEvent
from thinkact.core.messages import Json, Outcome
from thinkact.core.state import Status
from thinkact.serve.api.routes import Operation

_TEXT, _FLAG, _COUNT = {"type": "string"}, {"type": "boolean"}, {"type": "integer"}
_ANY_OBJECT, _NUMBER, _NULL = {"type": "object"}, {"type": "number"}, {"type": "null"}
_TEXT_OR_NULL = {"type": ["string", "null"]}
_STATUS = {"enum": list(typing.get_args(Status))}
_STREAMED = ("start", "progress", "files", "delta", "output", "retrying", "done")

# These two are by the name of the route's handler.
_SUCCESS = {"fork": "201", "approve": "202"}
_HEADERS: dict[str, Json] = {
    "chat": {"Idempotency-Key": _TEXT, "Last-Event-ID": _COUNT},
    "chat_by_get": {"Idempotency-Key": _TEXT, "Last-Event-ID": _COUNT},
    "events": {"Last-Event-ID": _COUNT},
    "reply": {"Idempotency-Key": _TEXT},
    "hand_back": {"Idempotency-Key": _TEXT},
}

_REFUSALS = (
    "400: a wrong request. 401: no key or user. 403: not allowed. 404: no such conversation. "
    "409: it is running, or has moved on. 413: too large. 429: too many runs or messages. "
    "502: the run failed. 503: the server is stopping, or the journal failed."
)


def _ref(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


def _list(items: Json) -> Json:
    return {"type": "array", "items": items}


def _object(*optional: str, **properties: Json) -> Json:
    required = [name for name in properties if name not in optional]
    return {"type": "object", "properties": properties, "required": required}


def _replies() -> Json:
    """The schemas of what the routes give. A test checks real replies against them."""
    types = [kind.type for kind in typing.get_args(StoredEvent)]
    pending = _list(_ref("Pending"))
    cards = _list(_ref("Card"))
    card = _object(
        user=_TEXT_OR_NULL,
        conversationId=_TEXT,
        title=_TEXT,
        updated=_NUMBER,
        forkedFrom=_TEXT_OR_NULL,
        time=_NUMBER,
        decision={"anyOf": [_ref("Decision"), _NULL]},
        outcome={"enum": [None, "running", *typing.get_args(Outcome)]},
        output=_TEXT,
    )
    details = _object(
        mayDecide=_list(_TEXT),
        mayDelete=_FLAG,
        mayReply=_FLAG,
        unread=_list(_ref("Event")),
        messages=_list(_ANY_OBJECT),
        events=_list(_ref("Event")),
        position=_COUNT,
        calls=cards,
    )
    return {
        "Agent": _object(
            "mayInspect",
            name=_TEXT,
            user=_TEXT_OR_NULL,
            mayInspect=_FLAG,
            memory=_FLAG,
            maxFiles=_COUNT,
            maxFileBytes=_COUNT,
        ),
        "File": _object(name=_TEXT, size=_COUNT, media_type=_TEXT, digest=_TEXT),
        "Problem": _object(
            "standing", message=_TEXT, type=_TEXT, code=_TEXT, standing=_ref("Decision")
        ),
        "Error": _object(error=_ref("Problem")),
        "Call": _object(
            "wire_id", id=_TEXT, name=_TEXT, arguments=_ANY_OBJECT, wire_id=_TEXT_OR_NULL
        ),
        "Pending": _object(
            id=_TEXT,
            kind={"enum": ["question", "approval", "external"]},
            question=_TEXT,
            call={"anyOf": [_ref("Call"), _NULL]},
            repeat=_FLAG,
            suspect=_FLAG,
            earlier=_list(_ref("Call")),
            copied=_FLAG,
            expires={"type": ["number", "null"]},
            mayDecide=_FLAG,
        ),
        "Decision": _object(
            pendingId=_TEXT,
            verdict={"enum": ["approve", "deny", "provide"]},
            by=_TEXT_OR_NULL,
            time=_NUMBER,
            arguments={"type": ["object", "null"]},
            reason=_TEXT,
            note=_TEXT,
            withdrawn=_FLAG,
            expired=_FLAG,
        ),
        "Card": {"allOf": [_ref("Pending"), card]},
        "Outcome": _object(
            "error",
            conversationId=_TEXT,
            status=_STATUS,
            answer=_TEXT,
            pending=pending,
            files=_list(_ref("File")),
            steered=_FLAG,
            error=_ref("Problem"),
        ),
        "Event": _object(
            "thread_id",
            "position",
            "files",
            files=_list(_ref("File")),
            type={"enum": [*types, *_STREAMED]},
            thread_id=_TEXT,
            position=_COUNT,
        ),
        "Summary": _object(
            conversationId=_TEXT,
            user=_TEXT_OR_NULL,
            title=_TEXT,
            status=_STATUS,
            running=_FLAG,
            updated=_NUMBER,
            forkedFrom=_TEXT_OR_NULL,
            pending=pending,
            human=_FLAG,
            unanswered=_FLAG,
        ),
        "Handoff": {"allOf": [_ref("Summary"), _object(reason=_TEXT, time=_NUMBER)]},
        "Handoffs": _object("next", handoffs=_list(_ref("Handoff")), total=_COUNT, next=_COUNT),
        "Threads": _object("next", threads=_list(_ref("Summary")), next=_COUNT),
        "Thread": {"allOf": [_ref("Summary"), details]},
        "Prompt": _object(
            system=_TEXT,
            messages=_list(_ANY_OBJECT),
            tools=_list(_ANY_OBJECT),
            forbidCalls=_FLAG,
            grammar=_TEXT_OR_NULL,
        ),
        "Fact": _object(id=_TEXT, text=_TEXT, time=_NUMBER, untrusted=_FLAG),
        "Facts": _object(facts=_list(_ref("Fact"))),
        "Forgotten": _object(deleted=_FLAG),
        "Cancelled": _object(conversationId=_TEXT, cancelled=_FLAG),
        "Deleted": _object(conversationId=_TEXT, deleted=_FLAG),
        "Waiting": _object("next", approvals=cards, total=_COUNT, next=_COUNT),
        "Settled": _object("next", approvals=cards, next=_NUMBER),
        "Decided": _object(conversationId=_TEXT, decided=_list(_TEXT)),
    }


def document(name: str, operations: Sequence[Operation], prefix: str) -> Json:
    forms = dict.fromkeys(operation.takes for operation in operations if operation.takes)
    _, found = models_json_schema(
        [(form, "validation") for form in forms], ref_template="#/components/schemas/{model}"
    )
    schemas = found["$defs"] | _replies()
    healthy = {"200": {"description": "Serving."}, "503": {"description": "Stopping."}}
    paths: Json = {"/health": {"get": {"security": [], "responses": healthy}}}
    for operation in operations:
        path = re.sub(r":\w+}", "}", operation.path)
        paths.setdefault(path, {})[operation.method.lower()] = _describe(operation, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": name, "version": version("thinkact")},
        "servers": [{"url": prefix or "/"}],
        "security": [{"key": []}, {}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _describe(operation: Operation, schemas: Json) -> Json:
    form = schemas[operation.takes.__name__] if operation.takes else {"properties": {}}
    in_query = form["properties"] if operation.method == "GET" else {}
    headers = _HEADERS.get(operation.handler.__name__, {})
    parameters = [
        *(
            _parameter(name, "path", _COUNT if kind == "int" else _TEXT, required=True)
            for name, kind in re.findall(r"{(\w+):(\w+)}", operation.path)
        ),
        *(
            _parameter(
                name,
                "query",
                schema,
                required=name in in_query and name in form.get("required", ()),
            )
            for name, schema in ({"user": _TEXT} | in_query).items()
        ),
        *(_parameter(name, "header", schema) for name, schema in headers.items()),
    ]
    described = {
        "operationId": operation.handler.__name__,
        "summary": operation.handler.__doc__,
        "parameters": parameters,
        "responses": _responses(operation),
    }
    if operation.takes and operation.method != "GET":
        content = _json(operation.takes.__name__)
        described["requestBody"] = {"content": content, "required": "required" in form}
    return described


def _responses(operation: Operation) -> Json:
    gives, stream = operation.gives, {"text/event-stream": {"schema": _ref("Event")}}
    special: Json = {
        "Outcome": _json("Outcome") | stream,
        "Event": stream,
        "Bytes": {"application/octet-stream": {}, "image/*": {}},
    }
    done = {"description": "Done.", "content": special.get(gives, _json(gives))}
    responses = {_SUCCESS.get(operation.handler.__name__, "200"): done}
    if gives == "Outcome":
        responses["202"] = {"description": "Accepted, with `wait` false.", "content": _json(gives)}
    return responses | {"default": {"description": _REFUSALS, "content": _json("Error")}}


def _json(name: str) -> Json:
    return {"application/json": {"schema": _ref(name)}}


def _parameter(name: str, place: str, schema: Json, *, required: bool = False) -> Json:
    return {"name": name, "in": place, "required": required, "schema": schema}
