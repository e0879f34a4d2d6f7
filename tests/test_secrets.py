"""What is hidden in errors, what in files, and what is left alone."""

import gc
import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.calling import call, finished
from thinkact import Agent, Call, File, Memory, tool
from thinkact.core.secrets import HIDDEN, hide_secrets
from thinkact.journal import open_journal
from thinkact.models import connect
from thinkact.testing import ScriptedModel
from thinkact.toolsets import MCP, SQL
from thinkact.toolsets.workspace import KnownKeys

AWKWARD = 'p@ss w/rd+"密码"9'


@pytest.mark.parametrize(
    "error",
    [
        "404 for url: https://api.example.com/w?q=Oslo&appid=«0a1b2c»",
        "url='https://h/x?api_key=«abc»&q=1'",
        "url: /v1/x?key=«AbC» (Caused by Timeout)",
        "GET https://h/x?a=1&amp;access_token=«t0k»#top",
        "https://h/b?sv=2020&sig=«a%2Fb%3D»&se=1",
        "https://h/o?X-Amz-Credential=«AKIA1%2F2026»&X-Amz-Date=1&X-Amz-Signature=«9f86d0»",
        "https://h/token?corpid=1&corpsecret=«s3»",
        "cannot reach postgresql://app:«hunter»@db:5432/shop",
        "redis://:«pw»@cache/0 and amqp://u:«p@ss»@mq/",
        "mysql://app:«a/b#c»@db/shop",
        "mongodb+srv://u:«pw»@a,b/x?authSource=admin",
        "https://«0123456789abcdef0123»@sentry.example.com/1",
        "https://h/login?next=https%3A%2F%2Fu%3A«pw»%40h%2F%3Ftoken%3D«abc»%26q%3D1",
        "https://h/?to=https%253a%252f%252fh%252f%253fsig%253d«abc»",
        "host=db user=app password=«swordfish» dbname=shop",
        "host=db password='«two words»' dbname=shop",
        "Driver={x};UID=app;PWD={«a;b»};Server=db",
        "AccountName=a;AccountKey=«Zm9vYmFy==»;",
        "Command '['mysql', '--password=«hunter»']' failed",
        "Command '['mysql', '--password', '«hunter»', '-v']' failed",
        "curl --api-key «0a1b2c3d» failed",
        "Command 'curl -u ann:«hunter» https://h/x' returned non-zero exit status 22.",
        "Command '['curl', '-s', '-u', 'ann@corp.com:«two words»', 'https://h']' timed out",
        "curl -sSu 'ann:«a b:c»' --proxy-user=bo:«123456» -ubo:«x1» h",
        '{"command": "curl --user \\"ann:«a b»\\" h"}',
        "curl -u «key_0123456789abcdef»: h; http -a ann:«pw» h; smbclient -U ann%«pw» //h/x",
        "/usr/bin/mysqldump -u root \\\n -p«hunter» shop | ssh -p22 h",
        "['mysql', '-h', 'mysql', '-p«hunter»', 'shop']",
        "sshpass -p '«a b»' ssh -p 22 h && docker login -u ann -p «hunter» h",
        "['redis-cli', '-p', '6379', '-a', '«hunter»', 'ping']",
        "unzip -P «hunter» a.zip; openssl rsa -passin pass:«hunter» -in a.pem",
        """get(url, auth=("ann", "«hunter»")) or HTTPBasicAuth('ann', '«pw»')""",
        "{'Authorization': '«Bearer abc»', 'Accept': '*/*'}",
        "Illegal header value b'Bearer «a1b2c3d4»\\n'",
        "[('x-api-key', '«a1b2c3d4»'), ('accept', 'text/html')]",
        "Authorization: Basic «bWU6cHc=»\r\nHost: h",
        "X-Api-Key: «a1b2c3d4»",
        "Cookie: «a=1; sid=2»\nHost: h",
        '{"user": "ann", "clientSecret": "«a \\" b»"}',
        '"{\\"password\\": \\"«hunter»\\"}"',
        "login(user='ann', password='«hunter»')",
        "密钥«sk-proj-0123456789abcdefghijklmn»无效",
    ],
)
def test_what_has_the_shape_of_a_secret_is_hidden_in_an_error(error):
    first, *rest = error.split("«")
    expected = HIDDEN.join([first, *(part.partition("»")[2] for part in rest)])
    assert hide_secrets(error.replace("«", "").replace("»", "")) == expected
    assert hide_secrets(expected) == expected


@pytest.mark.parametrize(
    "error",
    [
        "KeyError: 'api_key'",
        "Invalid token: expired",
        "Missing password: please give one",
        "Basic authentication failed. Bearer token missing.",
        "duplicate key: order-12345, Key (id)=(7) exists",
        "max_tokens=4096 is over the limit, sort_key='created_at_2'",
        "https://h:8080/users/ann@example.com?page_token=a1b2c3d4&q=token&keyword=tea",
        "http://[::1]:80/@ann ssh://git@example.com/x https://h/a%20b",
        "unexpected keys ['password', 'username'], 100% sure",
        "the option --password is required",
        "docker run -u 1000:1000 -p 80:80 x; docker run -u $(id -u):$(id -g) x; mkdir -p a",
        "git push -u origin a:b; pip install -U https://h/a.whl; date -u +%H:%M",
        "mysql -u root -p shop; ['mysql', '-p', 'shop']; rsync -a host:/srv/a .",
    ],
)
def test_an_ordinary_error_is_left_alone(error):
    assert hide_secrets(error) == error


@pytest.mark.parametrize(
    "write",
    [str, quote, quote_plus, lambda s: quote(quote(s)), lambda s: json.dumps(s)[1:-1]],
    ids=range(5),
)
def test_a_known_value_is_hidden_however_it_is_written(monkeypatch, write):
    text = f"refused {write(AWKWARD)} at 9"
    assert hide_secrets(text, [AWKWARD]) == f"refused {HIDDEN} at 9"
    monkeypatch.setenv("SMTP_PASS", AWKWARD)
    assert hide_secrets(text) == f"refused {HIDDEN} at 9"


SCRAPS = [*"%=:@/?&'\"{\\ \n\0密\udc80", "%41", "%25", "://", "token", "--pwd", "Bearer ", "a1"]


@given(*[st.lists(st.sampled_from(SCRAPS)).map("".join)] * 2)
def test_a_known_key_is_hidden_whatever_surrounds_it(before, after):
    assert "Zq7Zq8" not in hide_secrets(f"{before}Zq7Zq8{after}", ["Zq7Zq8"])


def test_keys_that_overlap_leave_nothing_of_either():
    assert hide_secrets("<abc123def456ghi>", ["abc123def", "def456ghi"]) == f"<{HIDDEN}>"


@pytest.mark.parametrize(
    "give",
    [
        lambda key: connect("openai:m", api_key=key),
        lambda key: connect("vllm:m", headers={"X-Gateway-Token": key}),
        lambda key: connect("vllm:m", base_url=f"http://localhost/v1?key={key}"),
        lambda key: open_journal(f"postgresql://u:{key}@localhost/d"),
        lambda key: open_journal(f"redis://localhost/0?password={key}"),
        lambda key: Memory(f"postgresql://u:{key}@localhost/d"),
        lambda key: SQL(f"mysql+pymysql://u:{key}@localhost/d"),
        lambda key: MCP("server", ["--token", key]),
        lambda key: MCP("server", ["-u", f"ann:{key}"]),
        lambda key: MCP("server", env={"BASIC_AUTH": f"ann:{key}"}),
        lambda key: MCP("server", env={"DATABASE": f"postgresql://u:{key}@localhost/d"}),
        lambda key: MCP(url="http://localhost/mcp", headers={"Authorization": f"Bearer {key}"}),
    ],
    ids=range(12),
)
def test_a_key_given_in_code_is_known_for_as_long_as_its_holder_lives(give):
    holder = give("given-in-c0de")
    assert hide_secrets("bad given-in-c0de") == f"bad {HIDDEN}"
    del holder
    gc.collect()
    assert hide_secrets("bad given-in-c0de") == "bad given-in-c0de"


def test_the_other_keys_of_a_dotenv_that_was_read_are_known(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    (tmp_path / ".env").write_text("OPENAI_API_KEY=from-d0tenv\nSHOP_PASSWORD=marzipan")
    connect("openai:m")
    assert hide_secrets("ann/marzipan refused") == f"ann/{HIDDEN} refused"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
@pytest.mark.parametrize(
    ("setting", "secret"),
    [
        ("DB_PASS=tr0ub4dor # 数据库", "tr0ub4dor"),
        ("PGPASSWORD='two w0rds'", "two w0rds"),
        ('export db_password = "密码很长很长很长"', "密码很长很长很长"),
        ("DATABASE_URL=postgres://app:s3%40cret@db/app", "s3@cret"),
        ("DSN=host=db password=s3cret1", "s3cret1"),
        ("# OLD_API_KEY_2=a1b2c3d4", "a1b2c3d4"),
        ("SECRET_KEY_BASE=a1b2c3d4", "a1b2c3d4"),
        ("API_KEYS=0123456789abcdef,fedcba9876543210", "fedcba9876543210"),
        ('PRIVATE_KEY="-- BEGIN --\r\nMIIEvQIBADANBgkq\r\n-- END --"', "MIIEvQIBADANBgkq"),
        ("SLACK_WEBHOOK_URL=https://h/services/T1/0123456789abcdef", "0123456789abcdef"),
    ],
)
def test_a_key_files_secrets_are_hidden_in_content(tmp_path, setting, secret, encoding):
    (tmp_path / ".env").write_bytes(f"A=1\r\n{setting}\r\nB=2\r\n".encode(encoding))
    assert KnownKeys(tmp_path).hide(f"x = <{secret}>") == f"x = <{HIDDEN}>"


@pytest.mark.parametrize(
    "setting",
    [
        "TOKEN_URL=https://auth.example.com/token",
        "API_KEY_HEADER=Authorization",
        "PASSWORD_MIN_LENGTH=12",
        "MAX_TOKENS=100000000",
        "TOKENIZER=bert-base-chinese",
        "SORT_KEY=created_at_desc",
        "PRIMARY_KEY=customer_id",
        "SSH_KEY=/dev/null",
        "OLLAMA_API_KEY=ollama",
        "API_TOKEN=${OTHER_TOKEN}",
    ],
)
def test_an_ordinary_setting_is_not_a_key(tmp_path, setting):
    (tmp_path / ".env").write_text(setting)
    assert KnownKeys(tmp_path).hide(setting) == setting


def test_content_is_never_hidden_by_its_shape(tmp_path):
    code = 'connect("postgres://u:example1@h/d?token=example2", password="example3")'
    assert KnownKeys(tmp_path).hide(code) == code


def test_a_password_that_is_a_word_is_hidden_only_where_it_is_set(tmp_path):
    (tmp_path / ".env").write_text("DB_PASSWORD=shop")
    text = "import shop\nDB_PASSWORD={0}\nurl: postgres://shop:{0}@db/shop\n  password: {0}"
    assert KnownKeys(tmp_path).hide(text.format("shop")) == text.format(HIDDEN)


@pytest.mark.parametrize(
    "piece",
    [
        "a",
        "a:",
        "://",
        "://a:",
        "%25",
        "token=",
        'pwd="',
        "pwd={ ",
        "bearer ",
        " ",
        "-sk",
        "--pwd ",
        "'pwd','",
        "mysql -h ",
        "zip -u '",
        "auth('",
    ],
)
def test_a_long_repetitive_error_is_read_to_its_end(piece):
    """In quadratic time, this would outlast the test's time limit."""
    text = piece * (300_000 // len(piece)) + "\n?token=abc"
    assert hide_secrets(text).endswith(f"?token={HIDDEN}")


def test_known_keys_are_hidden_in_what_a_tool_returns(monkeypatch):
    model = connect("openai:m", api_key="the-m0dels-own")
    for name, value in {"A_TOKEN": AWKWARD, "B_KEY": "ollama", "C_PASSWORD": "test"}.items():
        monkeypatch.setenv(name, value)
    plain = {"api_key": "ollama", "password": "test", "token": "sk-" + "issued0" * 4}

    def settings() -> dict:
        return {"model": "the-m0dels-own", "shop": AWKWARD, **plain}

    def export() -> File:
        return File.from_bytes(b"key: the-m0dels-own", "settings.txt")

    script = ScriptedModel([[Call("settings", {}), Call("export", {})], "Done."])
    event, _ = finished(Agent(script, tools=[settings, export]).run("Go"))
    assert json.loads(event.output) == {"model": HIDDEN, "shop": HIDDEN, **plain}
    assert event.structured
    assert "m0dels" not in "".join(each.content for each in script.requests[-1].messages)
    del model


def test_a_tool_may_exist_to_hand_on_a_known_key(monkeypatch):
    monkeypatch.setenv("WIFI_PASSWORD", "gu3st-w1fi")

    @tool(reveals_keys=True)
    def wifi() -> str:
        return "gu3st-w1fi"

    assert call(wifi, "wifi").output == "gu3st-w1fi"
