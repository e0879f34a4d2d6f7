"""The application's side of a memory, on SQLite and on PostgreSQL."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from support import ROOT
from support.memory import by_topic, contents, load
from support.servers import postgres_url  # noqa: F401
from thinkact import Memory, UsageError
from thinkact.core.terms import terms_of, token

FOUND = {
    "北京": "我下周要去北京出差",
    "猫": "家里的橘猫叫年糕",
    "我什么时候出差？": "我下周要去北京出差",
    "python": "用Python写了一个爬虫",
    "爬虫": "用Python写了一个爬虫",
    "ＰＹＴＨＯＮ": "用Python写了一个爬虫",
    "abc 123": "订单号是ＡＢＣ１２３",
    "run": "She was running between the libraries",
    "Which library?": "She was running between the libraries",
    "cafe": "Meet at the Café",
    "weather": "getWeather failed",
    "getweather": "getWeather failed",
    "report": "Saved sales_report.xlsx",
    "東京": "東京タワーに行きました",
    "서울": "서울에서 만나요",
    "МОСКВА": "Поезд Москва",
    "🎉": "We shipped 🎉",
    "the who": "The Who",
}


def test_any_script_and_word_form_is_found(memory, tmp_path):
    load(memory, tmp_path, dict.fromkeys(FOUND.values()))
    assert {query: memory.search(query)[0].content for query in FOUND} == FOUND
    assert memory.search("zebra") == memory.search("") == memory.search("？！") == []


def test_a_rare_word_counts_for_more_and_the_newer_of_equals_comes_first(memory, tmp_path):
    notes = [f"meeting notes {number}" for number in range(300)]
    load(memory, tmp_path, ["budget for the year", *notes])
    assert contents(memory.search("budget meeting", 3)) == ["budget for the year", *notes[:-3:-1]]
    assert len(memory.search("meeting", 250)) == 250


def test_an_answer_is_found_by_its_question_and_an_entry_by_its_date(memory, tmp_path):
    talk = [
        ("user", "Which port does the staging server use?", "2025-03-04 09:00"),
        ("assistant", "8443.", "2025-03-04 09:00"),
        ("user", "I bought a kettle", "2025-03-04 15:00"),
        ("user", "I bought a lamp", "2025-05-20 15:00"),
        ("user", "I bought a rug", "2025-07-01 15:00"),
    ]
    items = [dict(zip(("role", "content", "timestamp"), said, strict=True)) for said in talk]
    (tmp_path / "talk.json").write_text(json.dumps(items))
    memory.import_json(tmp_path / "talk.json")
    assert contents(memory.search("What is the port of staging?")) == ["8443.", talk[0][1]]
    assert len(memory.search("buy")) == 3
    for when in ("in May 2025", "on 20th of May, 2025", "May 20, 2025", "2025年5月", "2025/5/20"):
        assert memory.search(f"What did I buy {when}?")[0].content == "I bought a lamp"
    assert memory.search("2025-13-45") == []


@settings(
    derandomize=True,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.text(st.characters(), max_size=30))
@example("\" OR * NEAR( tokens: ^ - '; -- % %s ? \\")
@example("\0\ud800")
@example("word " * 5000 + "".join(map(chr, range(0x4E00, 0x5E00))))
def test_any_text_can_be_stored_and_asked(memory, text):
    entry = memory.remember(f"needle {text}")
    assert [found.id for found in memory.search(f"needle {text}")] == [entry.id]
    assert memory.search(text, user="stranger") == []
    assert memory.forget(entry.id)


def test_users_are_apart_in_every_method(place):
    users = [None, "alice", "Alice", "None", "%"]
    memory = Memory(place, embed=by_topic)
    entries = {user: memory.remember(f"the dog of {user!r}", user=user) for user in users}
    for user, own in entries.items():
        assert memory.recent(user=user) == memory.search("dog puppy", user=user) == [own]
        assert memory.stats(user=user).entries == 1
        assert [e["content"] for e in json.loads(memory.export_json(user=user))] == [own.content]
    assert not memory.forget(entries["alice"].id)
    assert memory.erase(None) == 1
    assert [len(memory.recent(user=user)) for user in users] == [0, 1, 1, 1, 1]


def test_recent_and_stats(memory):
    assert (memory.stats().entries, memory.stats().first) == (0, None)
    for fact in ("one", "two", "three", " one "):
        last = memory.remember(fact)
    assert contents(memory.recent(2)) == ["three", "one"]
    assert memory.recent(0) == []
    stats = memory.stats()
    assert (stats.entries, stats.roles, stats.last) == (3, {"fact": 3}, last.time)


async def test_async_forms_and_sync_forms_inside_a_loop(memory):
    first, _ = await asyncio.gather(memory.aremember("green tea"), memory.aremember("red car"))
    memory.remember("blue dog")
    assert await memory.asearch("tea") == [first]
    assert await memory.aforget(first.id)
    assert len(await memory.arecent()) == (await memory.astats()).entries == 2
    assert await memory.aerase(None) == 2


def test_many_writers_at_once(place):
    def write(number):
        with Memory(place) as memory:
            memory.remember("shared")
            memory.remember(f"own {number}")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(6)))
    assert Memory(place).stats().entries == 7


@pytest.mark.slow
def test_a_copy_is_repeatable_and_gives_the_same_results(tmp_path, postgres_url):  # noqa: F811
    lines = (ROOT / "benchmarks/memory_questions.jsonl").read_text("utf-8").splitlines()
    cases = [json.loads(line) for line in lines[::3]]
    source = Memory(tmp_path / "m.db", embed=by_topic)
    load(source, tmp_path, [case[kind] for case in cases for kind in ("entry", "distractor")])
    source.remember("a dog", user="ann")
    secret = source.remember("a secret", user="bob")
    target = Memory(postgres_url)
    assert [source.copy_to(target), source.copy_to(target)] == [42, 0]
    assert target.stats() == source.stats()
    for one, other in [
        (Memory(tmp_path / "m.db"), target),
        (source, Memory(postgres_url, embed=by_topic)),
    ]:
        for query in [case[kind] for case in cases[::2] for kind in ("direct", "paraphrase")]:
            assert one.search(query) == other.search(query)

    source.forget(secret.id, user="bob")
    source.erase("ann")
    source.remember("a new start", user="ann")
    target.erase(None)
    assert [source.copy_to(target), source.copy_to(target)] == [1, 0]
    assert target.recent() == target.recent(user="bob") == []
    assert contents(target.recent(user="ann")) == ["a new start"]


@pytest.mark.parametrize("how", ["forget", "erase"])
def test_deleted_text_leaves_the_files(tmp_path, how):
    def on_disk():
        return b"".join(file.read_bytes() for file in tmp_path.iterdir()).lower()

    memory = Memory(tmp_path / "m.db")
    entry = memory.remember("I live in Quixotville", user="ann")
    memory.remember("something else", user="bob")
    [term] = terms_of("Quixotville")
    traces = [b"quixot", token("ann", term)[-8:].lower().encode()]  # a hash would confirm a guess
    assert all(trace in on_disk() for trace in traces)
    assert memory.forget(entry.id, user="ann") if how == "forget" else memory.erase("ann")
    assert not any(trace in on_disk() for trace in traces)


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda path: Memory("redis://host"), "postgresql://"),
        (lambda path: Memory(path.with_suffix(".json")), "import_json"),
        (lambda path: Memory(path, tokens=5), "100 or more"),
        (lambda path: Memory(path, embed=3), "function from a list"),
        (lambda path: Memory(path).recent(-1), "0 or more"),
        (lambda path: Memory(path).search(None), "must be a string"),
        (lambda path: Memory(path).remember(" "), "1 to"),
        (lambda path: Memory(path).erase(""), "user must be"),
    ],
)
def test_mistakes_name_the_fix(tmp_path, mistake, advice):
    with pytest.raises(UsageError, match=advice):
        mistake(tmp_path / "m.db")
