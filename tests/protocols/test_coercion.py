"""Arguments follow their JSON Schema's types, where that loses nothing."""

import json

import pytest

from support.replies import FLOAT, INT, STR, read, shape
from thinkact.core.model import ToolSpec
from thinkact.core.protocol import Brief
from thinkact.protocols import Correction

REFUSED = object()
NULL = {"type": "null"}
NODE = {"$ref": "#/$defs/Node"}
DEFINITIONS = {"$defs": {"Node": shape(["next"], n=INT, next={"anyOf": [NODE, NULL]})}}
PETS = {"oneOf": [shape(kind={"const": "cat"}, id=INT), shape(kind={"const": "dog"}, id=STR)]}


def outcome(schema, value, language="en"):
    tool = ToolSpec("f", "", shape(x=schema) | DEFINITIONS)
    brief = Brief(tools=(tool,), language=language)
    return read("native", "", wire=[("f", json.dumps({"x": value}))], brief=brief)[0].outcome


@pytest.mark.parametrize(
    ("schema", "value", "expected"),
    [
        (INT, "9007199254740993.0", 9007199254740993),
        (INT, "2.0000000000000000001", REFUSED),
        (INT, True, REFUSED),
        (INT, "", REFUSED),
        (FLOAT, "1e999", REFUSED),
        (STR, 7, "7"),
        ({"type": "boolean"}, "False", False),
        ({"type": "boolean"}, "maybe", REFUSED),
        ({"type": ["integer", "null"]}, "None", None),
        (INT | {"nullable": True}, None, None),
        ({"anyOf": [INT, STR]}, "7", "7"),
        ({"anyOf": [STR, FLOAT]}, 7, 7),
        ({"anyOf": [STR, NULL]}, "null", "null"),
        ({"anyOf": [INT, NULL]}, "7", 7),
        ({"enum": [1, 2]}, "2", 2),
        ({"enum": ["1", "2"]}, 2, "2"),
        ({"allOf": [NODE]}, {"n": "1", "next": '{"n": "2"}'}, {"n": 1, "next": {"n": 2}}),
        (NODE, {"n": 1, "next": {}}, REFUSED),
        (PETS, {"kind": "dog", "id": "7"}, {"kind": "dog", "id": "7"}),
        (PETS, {"kind": "cat", "id": "7"}, {"kind": "cat", "id": 7}),
        ({"type": "object", "additionalProperties": INT}, {"a": "1"}, {"a": 1}),
        (
            {"type": "object", "patternProperties": {"^n": INT}},
            {"n": "1", "s": "1"},
            {"n": 1, "s": "1"},
        ),
        ({"type": "array", "prefixItems": [STR], "items": INT}, "[1, '2']", ["1", 2]),
        ({"type": "array"}, "a", REFUSED),
        (True, ["1", 1.5, "{}"], ["1", 1.5, "{}"]),
    ],
)
def test_conversion(schema, value, expected):
    result = outcome(schema, value)
    if expected is REFUSED:
        assert isinstance(result, Correction)
    else:
        assert repr(result[0].arguments["x"]) == repr(expected)


def test_a_correction_names_the_place_and_the_fault():
    schema = {"type": "array", "items": shape(qty=INT)}
    assert "x.0.qty must be of type integer, not 2.5" in outcome(schema, [{"qty": 2.5}]).problem
    assert "缺少 x.1.qty" in outcome(schema, [{"qty": 1}, {}], "zh").problem
