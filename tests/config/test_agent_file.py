import json
import traceback

import pytest

from support.calling import finished
from support.provider import Reply, error
from thinkact import Call, Limits, ThinkactError, UsageError
from thinkact.config import load_agent
from thinkact.testing import ScriptedModel


def test_format_1_takes_effect(shop, provider):
    calls = {
        "refund": {"order": 7},
        "run_query": {"sql": "SELECT id FROM orders"},
        "read_file": {"path": "translator.toml"},
        "load_skill": {"name": "refunds"},
        "environment": {},
        "translator": {"task": "Hello"},
    }
    provider.add(Reply(calls=list(calls.items())), "你好", "Done.")
    with load_agent(shop / "agent.toml") as agent:
        seen = {event.call.name: event.output for event in finished(agent.run("Go.", thread="t"))}
    assert seen["refund"] == "Refunded 7"
    assert seen["run_query"].startswith("id\n7\n[Only the first 1")
    assert "Translate into" in seen["read_file"]
    assert seen["load_skill"] == "Within 30 days."
    assert json.loads(seen["environment"]).items() >= {"PORT": "8080", "REGION": "north"}.items()
    assert seen["translator"] == "你好"
    first, inner, _ = provider.requests
    assert first.headers["authorization"] == "Bearer sk-shop-secret"
    assert first.body.items() >= {"model": "shop-model", "temperature": 0.2, "top_p": 0.9}.items()
    assert "你是客服。\nQuote prices as ${amount}." in first.body["messages"][0]["content"]
    assert "Translate into Chinese." in inner.body["messages"][0]["content"]
    assert (agent.name, agent.description) == ("support", "Answers questions about orders.")
    assert {"threads.db", "memory.db", "stock.log"} <= {path.name for path in shop.iterdir()}


def test_the_long_forms_of_format_1_load(shop, provider):
    with load_agent(shop / "long_forms.toml") as agent:
        kinds = ["Files", "Shell", "SQL", "Web", "Skills", "MCP", "MCP"]
        assert [type(toolset).__name__ for toolset in agent.tools] == kinds
        assert agent.limits == Limits(tokens=100_000, seconds=60)
        provider.add(error(500), "Hello.")
        assert agent.replace(tools=agent.tools[:2], memory=None).run("Hi").answer == "Hello."
    first, second = provider.requests
    assert (first.body["model"], second.body["model"]) == ("first", "second")
    assert (second.headers["x-shop"], second.body["max_tokens"]) == ("north", 500)
    assert str(shop / "skills") in second.body["messages"][0]["content"]
    assert "ask_user" not in json.dumps(second.body["tools"])


def test_limits_and_overrides(write):
    path = write('model = "openai:m"\ninstructions = "${UNSET}"\n[limits]\nsteps = 1')
    script = [Call("now"), "Stopped."]

    def now() -> str:
        return "noon"

    given = {"tools": [now], "instructions": "Mine.", "name": None}
    assert load_agent(path, model=ScriptedModel(script), **given).run("Go.").reason == "steps"
    agent = load_agent(path, model=ScriptedModel(script), limits=Limits(), **given)
    assert agent.run("Go.").status == "answered"
    with pytest.raises(UsageError, match="Did you mean 'model'"):
        load_agent(path, modle="local")


@pytest.mark.parametrize("key", ["${UNSET}", "sk-for-openai"])
def test_another_model_neither_needs_nor_gets_the_files_key(write, provider, key):
    path = write(
        f'model = "openai:m"\nmodel_options.api_key = "{key}"\n[agents.inner]\nmodel = "qwen:m"'
    )
    provider.add(Reply(calls=[("inner", {"task": "Go."})]), "Inner.", "Done.")
    with load_agent(path, model="compatible:mine", base_url=provider.url) as agent:
        agent.run("Go.")
    assert [request.body["model"] for request in provider.requests] == ["mine"] * 3
    assert not any("authorization" in request.headers for request in provider.requests)


def test_another_model_of_the_same_provider_keeps_its_server(write, provider):
    text = f'model = "compatible:a"\nbase_url = "{provider.url}"\nmodel_options.api_key = "${{NO}}"'
    provider.add("Hello.")
    with load_agent(write(text), model="compatible:b") as agent:
        agent.run("Hi")
    assert provider.requests[0].body["model"] == "b"


def test_a_servers_model_that_is_named_like_a_file_keeps_its_name(write, provider):
    provider.add("Hello.")
    with load_agent(write('name = "a"'), model="compatible:m.gguf", base_url=provider.url) as agent:
        agent.run("Hi")
    assert provider.requests[0].body["model"] == "m.gguf"


def test_agents_may_nest_as_deep_as_they_can_run(write):
    def nested(depth):
        path = write(f"[{'.'.join(['agents.a'] * (depth - 1))}]")
        down = [Call("a", {"task": "Go."}) for _ in range(depth - 1)]
        return load_agent(path, model=ScriptedModel([*down, *["Done."] * depth]))

    assert [event.output for event in finished(nested(8).run("Go."))] == ["Done."] * 7
    with pytest.raises(UsageError, match="nested 8 deep"):
        nested(9)


def test_the_workspace_wins_over_the_files_root(write, tmp_path):
    write("given", "given/a.txt")
    write("current", "elsewhere/a.txt")
    for text, workspace, content in [
        ('toolsets = ["files"]', None, "current"),
        ('toolsets = { files = "elsewhere", shell = false }', tmp_path / "given", "given"),
    ]:
        model = ScriptedModel([Call("read_file", {"path": "a.txt"}), "Done."])
        agent = load_agent(write(text), model=model, workspace=workspace)
        assert finished(agent.run("Go."))[0].output == content
        assert len(agent.tools) == 1


def test_each_file_gets_the_module_beside_it(write):
    for folder in "ab":
        write(f'def who() -> str:\n    return "{folder}"\nALL = [who]', f"{folder}/json.py")
        path = write('tools = "json:ALL"', f"{folder}/agent.toml")
        agent = load_agent(path, model=ScriptedModel([Call("who"), "Done."]))
        assert finished(agent.run("Go."))[0].output == folder


def test_cautious_reaches_a_sub_agents_servers(shop):
    (shop / "outer.toml").write_text('agents.inner = "agent.toml"')
    model = ScriptedModel([Call("inner", {"task": "Go."}), Call("change")])
    with load_agent(shop / "outer.toml", model=model, cautious=True) as agent:
        assert [pending.call.name for pending in agent.run("Go.").pending] == ["change"]


def test_a_cycle_is_refused_and_a_shared_sub_agent_is_not(write):
    model = ScriptedModel([])
    with pytest.raises(UsageError, match="empty"):
        load_agent(write("# nothing", "leaf.toml"), model=model)
    write('name = "leaf"', "leaf.toml")
    agent = load_agent(write('[agents]\na = "leaf.toml"\nb = "leaf.toml"'), model=model)
    assert [tool.name for tool in agent.tools] == ["a", "b"]
    write('agents.back = "../agent.toml"', "sub/b.toml")
    with pytest.raises(UsageError, match=r"agent\.toml: .*b\.toml: .*its own sub-agents"):
        load_agent(write('agents.b = "sub/b.toml"'), model=model)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ('instruction = "x"', "Unknown key 'instruction'. Did you mean 'instructions'?"),
        ("[limits]\nmax_steps = 3", "In `limits`: Unknown key 'max_steps'. Did you mean 'steps'?"),
        ('[limits]\nsteps = 3\nmemory = "m.db"', "move it above this [table]"),
        ('[agents]\nmemory = "m.db"', "Move it above"),
        ('[mcp.a]\ncomand = "x"', "In `mcp.a`: Unknown key 'comand'. Did you mean 'command'?"),
        ('[agents.a]\nTools = "x"', "In `agents.a`: Unknown key 'Tools'. Did you mean 'tools'?"),
        ("temperature = 0", "under [model_options]"),
        ('toolsets = ["file"]', "Did you mean 'files'?"),
        ('toolsets = ["documents"]', 'documents = "FOLDER"'),
        ('limits.steps = "3"', "`limits.steps` must be a whole number"),
        ("limits.steps = true", "`limits.steps` must be a whole number"),
        ("limits.steps = 0", "above 0"),
        ('mcp.a = { command = "x", args = [1.10] }', "`mcp.a.args.0` must be text"),
        ("[mcp.a]", "either `command` or `url`"),
        ("[memory]", "`memory.path` is missing"),
        ('name = "${NOT_SET}"', "The variable NOT_SET is not set"),
        ('name = "${ oops}"', "write $${"),
        ('tools = ["a.py"]', "module:attribute"),
        ('tools = ["a.py:f"]', "There is no file"),
        ('tools = ["absent:f"]', "No module named 'absent'"),
        ('tools = ["json:dump_s"]', "Did you mean 'dumps'?"),
        ('agents.a = "absent.toml"', "absent.toml: No such file"),
        ("version = 2\nnew_key = 1", "format 2. Upgrade"),
        ("name = support", "not TOML: Invalid value (at line 2"),
        ("a = " + "[" * 5000, "nested too deeply"),
    ],
    ids=lambda text: text[:30],
)
def test_mistakes_are_named(write, text, advice):
    path = write(f'model = "ollama:m"\n{text}')
    with pytest.raises(UsageError) as raised:
        load_agent(path)
    assert str(raised.value).startswith(f"{path}: ")
    assert advice in str(raised.value)


@pytest.mark.parametrize(
    "text",
    ['model = "${X}"', 'toolsets.sql = "${X}"', 'limits.steps = "${X}"', 'tools = "${X}:f"'],
)
def test_no_error_shows_a_variables_value(write, monkeypatch, text):
    monkeypatch.setenv("X", "Hunter2_secret")
    monkeypatch.setenv("THINKACT_MODEL", "ollama:m")
    with pytest.raises(ThinkactError) as raised:
        load_agent(write(text))
    assert "hunter2" not in "".join(traceback.format_exception(raised.value)).lower()


def test_tools_are_named_by_module_or_by_file_and_each_file_runs_once(write):
    write("def a(): ...\ndef b(): ...", "kit.py")
    write("def c(): ...\ndef d(): ...\nclass Box:\n    both = [c, d]", "more/kit.py")
    write("def e(): ...", "more/json.py")
    write("def f(): ...", "more/v1.2.py")
    names = ["kit:a", "kit.py:b", "more/kit.py:Box.both", "more/json.py : e", "more/v1.2.py:f"]
    tools = load_agent(write(f'model = "ollama:m"\ntools = {names}')).tools
    assert [tool.__name__ for tool in tools] == list("abcdef")
    assert tools[0].__globals__ is tools[1].__globals__ is not tools[2].__globals__
    assert hasattr(__import__("json"), "dumps")


def test_a_file_as_windows_saves_it(write):
    text = 'model = "ollama:m"\r\ndescription = """\r\n天气\r\n助手"""\r\n'
    for encoding in ("utf-8-sig", "gbk", "utf-16"):
        assert load_agent(write(text, encoding=encoding)).description == "天气\n助手"
    for encoding in ("utf-16-le", "utf-32"):
        with pytest.raises(UsageError, match="Save it as UTF-8"):
            load_agent(write(text, encoding=encoding))


def test_an_unclear_encoding_is_not_guessed_in_silence(tmp_path, caplog):
    (path := tmp_path / "a.toml").write_bytes(
        'model = "ollama:m"\ndescription = "Łódź"'.encode("cp1250")
    )
    load_agent(path)
    assert f"{path}: The encoding is unclear" in caplog.text
