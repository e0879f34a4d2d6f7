import errno
import os
import re
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from thinkact.core.errors import ToolError, UsageError
from thinkact.toolsets import Files, reading

KEY = "sk-made-up-0123456789"


@pytest.fixture
def files(root):
    return Files(root)


def tree(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


def test_the_rules_of_each_tool(files):
    assert {tool.name: (tool.idempotent, tool.exclusive) for tool in files.tools()} == {
        "read_file": (True, False),
        "write_file": (True, True),
        "write_files": (True, True),
        "edit_file": (False, True),
        "list_files": (True, False),
        "search_files": (True, False),
    }
    looking = {tool.name for tool in files.tools() if tool.read_only}
    assert looking == {"read_file", "list_files", "search_files"}
    assert all(tool.independent for tool in files.tools() if not tool.read_only)


def test_a_copy_for_another_folder_keeps_its_class_and_attributes(root, outside):
    class Ours(Files):
        def __init__(self, root, owner):
            super().__init__(root)
            self.owner = owner

    first = Ours(root, "ann")
    second = first.replace(root=outside)
    assert (type(second), second.owner, second.root, first.root) == (Ours, "ann", outside, root)
    assert second.list_files() == "private.txt"


def test_a_missing_workspace_is_the_users_mistake(root):
    with pytest.raises(UsageError, match="not a folder"):
        Files(root / "absent")


def test_write_makes_folders_and_keeps_the_mode(files, root):
    assert files.write_file("文档/新/说明.sh", "一") == "Wrote 文档/新/说明.sh."
    path = root / "文档/新/说明.sh"
    path.chmod(0o750)
    with path.open() as reader:
        files.write_file(str(path), "二")
        assert reader.read() == "一"  # replaced, not rewritten in place
    assert files.read_file("文档/新/说明.sh") == "二"
    assert path.stat().st_mode & 0o777 == 0o750
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        ("../escape.txt", "outside"),
        ("folder", "is a folder"),
        (".", "is a folder"),
        ("other/", "names a folder"),
        ("old.txt/below", "is a file"),
        ("./old.txt", "twice"),
        ("new/deep", "is a folder"),
        ("new/deep/a.txt/b", "directory"),
        ("locked.txt", "read-only"),
        (".git/hooks/pre-commit", "belongs to git"),
        ("x" * 300, "too long"),
        ("a\0b", "not a valid path"),
    ],
)
def test_a_batch_with_one_bad_path_writes_nothing(files, root, bad, reason):
    (root / "folder").mkdir()
    (root / "old.txt").write_text("old")
    (root / "locked.txt").touch(0o444)
    before = tree(root)
    batch = [{"path": path, "content": "new"} for path in ("old.txt", "new/deep/a.txt", bad)]
    with pytest.raises(ToolError, match=f"{reason}.* No file was written"):
        files.write_files(batch)
    assert tree(root) == before


def test_a_batch_is_undone_when_its_last_rename_fails(files, root, monkeypatch):
    (root / "old.txt").write_text("old")
    before, replace = tree(root), os.replace

    def failing(source, target, **options):
        if target.name == "last.txt":
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(source, target, **options)

    batch = [{"path": path, "content": "new"} for path in ("old.txt", "a/b.txt", "last.txt")]
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", failing)
        with pytest.raises(ToolError, match="No space"):
            files.write_files(batch)
    assert tree(root) == before
    files.write_files(batch)
    assert sorted(filter(None, tree(root).values())) == [b"new"] * 3


@pytest.mark.parametrize(
    ("lines", "expected"),
    [("", "一\n二\n三"), ("2-2", "二\n"), ("2", "二\n三"), ("1 to 2", "一\n二\n"), ("3-99", "三")],
)
def test_ranges_of_a_file_from_windows(files, root, lines, expected):
    (root / "a.txt").write_bytes("\ufeff一\r\n二\r\n三".encode())
    assert files.read_file("a.txt", lines) == expected


@settings(
    derandomize=True,
    max_examples=25,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(st.sampled_from([0, 3, 900, 6999, 7000, 7001, 23_000]), min_size=2, max_size=8))
def test_following_the_notes_reads_the_whole_file(files, root, widths):
    longest = "".join(map(chr, range(0x4E00, 0x4E00 + 997))) * 24
    text = "\n".join(longest[:width] for width in widths)
    (root / "a.txt").write_text(text)
    seen, lines = "", ""
    while lines is not None:
        result = files.read_file("a.txt", lines)
        assert len(result) < 8000
        shown, lines = re.fullmatch(r'(.*?)(?:\n\[Cut.*lines="(.*)"\])?', result, re.S).groups()
        seen += shown
    assert seen == text


@pytest.mark.parametrize("old", ["", "port = 1", "0"])
def test_a_failed_edit_shows_the_file_if_it_is_short(files, root, old):
    for padding, shown in [("", True), ("#\n" * 1000, False)]:
        (root / "a.ini").write_text(f"{padding}port = 80\nsize = 10\n")
        with pytest.raises(ToolError) as raised:
            files.edit_file("a.ini", old, "x")
        assert str(raised.value).endswith("port = 80\nsize = 10\n") == shown


def test_reading_says_what_is_wrong(files, root):
    (root / "src").mkdir()
    (root / "src/hello.py").write_text("x\n")
    (root / "a.png").write_bytes(b"\x89PNG\0\0")
    (root / "cut.txt").write_bytes("我们的名字".encode()[:-2])
    (root / "empty").touch()
    (root / "loop").symlink_to("loop")
    os.mkfifo(root / "pipe")
    for arguments, message in [
        (["helo.py"], "Did you mean src/hello.py"),
        (["zzz"], "Use list_files"),
        (["src"], "is a folder"),
        (["a.png"], "binary"),
        (["pipe"], "not an ordinary file"),
        (["loop"], "not an ordinary file"),
        (["src/hello.py", "5-9"], "ends at line 1"),
        (["src/hello.py", "9-5"], '"5-9"'),
        (["src/hello.py", "top 5"], "10-20"),
    ]:
        with pytest.raises(ToolError, match=message):
            files.read_file(*arguments)
    assert files.read_file("empty") == "The file is empty."
    assert files.read_file("src/hello.py", "the greeting") == "x\n"
    assert files.read_file("cut.txt").startswith("我们的名\ufffd\n[\ufffd marks bytes")
    assert files.search_files("x") == "src/hello.py:1: x"


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\nb\nc\n", "b\n", "", b"a\nc\n"),
        (b"\xef\xbb\xbfa\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", b"\xef\xbb\xbfx\r\ny\r\nz\r\nc\r\n"),
        (b"a\r\nb\nc\nd\n", "\nb", "", b"a\nc\nd\n"),
        (b"\xc4\xe3 = 1", "1", r"\1", b"\xc4\xe3 = \\1"),
    ],
)
def test_an_edit_keeps_every_other_byte(files, root, before, old, new, after):
    (root / "a").write_bytes(before)
    files.edit_file("a", old, new)
    assert (root / "a").read_bytes() == after


def test_an_edit_of_nothing_creates_a_missing_file_and_replaces_none(files, root):
    assert files.edit_file("src/Hi.java", "", "class Hi {}") == "Wrote src/Hi.java."
    with pytest.raises(ToolError, match="old is empty"):
        files.edit_file("src/Hi.java", "", "class Other {}")
    with pytest.raises(ToolError, match="does not exist"):
        files.edit_file("src/Ho.java", "Hi", "Ho")
    assert tree(root) == {root / "src": False, root / "src/Hi.java": b"class Hi {}"}


@pytest.mark.parametrize(
    ("old", "message"),
    [("x = 1", "lines 1 and 3"), ('print("x")', "line 2:\n  print\\('x'\\)"), ("", "empty")],
)
def test_a_failed_edit_helps_and_changes_nothing(files, root, old, message):
    text = "x = 1\n  print('x')\nx = 1\n"
    (root / "a").write_text(text)
    with pytest.raises(ToolError, match=message):
        files.edit_file("a", old, "y")
    assert (root / "a").read_text() == text


def test_no_path_or_link_leads_outside(files, root, outside):
    (root / "folder").symlink_to(outside)
    (root / "file").symlink_to(outside / "private.txt")
    (root / "dangling").symlink_to(outside / "new.txt")
    before = tree(outside)
    paths = [f"../{outside.name}/private.txt", str(outside / "private.txt"), "folder/private.txt"]
    for path in [*paths, "file", "dangling", "folder", "folder/*"]:
        for call in (
            files.read_file,
            files.list_files,
            lambda path: files.write_file(path, "x"),
            lambda path: files.edit_file(path, "eyes", "x"),
            lambda path: files.search_files("eyes", path),
        ):
            with pytest.raises(ToolError, match="outside the workspace"):
                call(path)
    assert "private" not in files.list_files()
    assert files.search_files("eyes").startswith("No line matches")
    assert tree(outside) == before


def test_a_folder_swapped_for_a_link_after_the_check_leads_nowhere(
    files, root, outside, monkeypatch
):
    (root / "folder").symlink_to(outside)
    monkeypatch.setattr(os.path, "realpath", os.path.abspath)  # as if it were not yet a link
    with pytest.raises(ToolError):
        files.read_file("folder/private.txt")
    with pytest.raises(ToolError):
        files.write_file("folder/new.txt", "x")
    assert os.listdir(outside) == ["private.txt"]


def test_a_link_within_the_workspace_is_followed_and_kept(files, root):
    (root / "real").write_text("old")
    (root / "link").symlink_to("real")
    files.write_file("link", "new")
    assert (root / "link").is_symlink()
    assert files.read_file("real") == "new"


@pytest.mark.parametrize("name", [".env", ".ENV", "a/.env.local", "prod.env", ".git/config"])
def test_key_files_are_refused(files, root, name):
    (root / name).parent.mkdir(exist_ok=True)
    (root / name).write_text("COLOUR=blue")
    (root / "alias").symlink_to(name)
    for path in (name, "alias"):
        with pytest.raises(ToolError, match="off limits"):
            files.read_file(path)
        with pytest.raises(ToolError, match="off limits"):
            files.write_file(path, "")
    assert files.search_files("blue").startswith("No line matches")


@pytest.mark.parametrize("name", [".env", ".env.local", ".envrc", "prod.env"])
def test_a_known_key_is_hidden_wherever_it_was_copied(files, root, name):
    (root / name).write_text(f'export A_API_KEY="{KEY}"\nTOKENIZER=bert-base-chinese\n')
    files.write_file(".env.example", f"{KEY} bert-base-chinese")
    assert files.read_file(".env.example") == "[hidden key] bert-base-chinese"
    assert files.search_files(KEY[:9]).startswith("No line matches")
    with pytest.raises(ToolError, match="hidden key"):
        files.edit_file(".env.example", f"{KEY[:9]} bert-base-chinese", "")


def test_a_home_workspace_keeps_its_settings(root, monkeypatch):
    monkeypatch.setenv("HOME", str(root))
    (root / ".ssh").mkdir()
    (root / ".ssh/id").write_text("for my eyes")
    files = Files("~")
    for path in (".ssh/id", "~/.bashrc"):
        with pytest.raises(ToolError, match="off limits"):
            files.write_file(path, "x")
    files.write_file("project/.gitignore", "eyes")
    assert files.search_files("eyes") == "project/.gitignore:1: eyes"


def test_the_agents_own_python_cannot_be_written(root, monkeypatch):
    monkeypatch.setattr(sys, "prefix", str(root / ".venv"))
    with pytest.raises(ToolError, match="Python that runs you"):
        Files(root).write_file(".venv/lib/a.pth", "")


def test_bulky_folders_are_entered_only_by_name(files, root):
    names = ["node_modules/m/a.js", "env/pyvenv.cfg", "src/深/b.py", "a.py"]
    files.write_files([{"path": name, "content": "needle"} for name in names])
    assert files.list_files() == "a.py\nenv/\nnode_modules/\nsrc/\nsrc/深/\nsrc/深/b.py"
    assert files.list_files("**/*.py") == "a.py\nsrc/深/b.py"
    assert files.search_files("needle", "src/*.py") == "src/深/b.py:1: needle"
    assert files.search_files("needle", "node_modules") == "node_modules/m/a.js:1: needle"


def test_pages_hold_everything_once(files, root):
    names = [f"file-number-{number:04}.txt" for number in range(400)]
    for name in names:
        (root / name).write_text("x")
    for call in (files.list_files, lambda page: files.search_files("x", page=page)):
        results = [call(page=1)]
        while more := re.search(r"page=(\d+)", results[-1]):
            results.append(call(page=int(more[1])))
        assert len(results) > 1
        assert re.findall(r"file\S+txt", "".join(results)) == names
        with pytest.raises(ToolError, match=f"last page is {len(results)}"):
            call(page=99)


@pytest.mark.parametrize("pattern", ["f(x)", "f(", r"^DEF \w+", "天气"])
def test_a_pattern_is_text_or_a_regex(files, root, pattern):
    (root / "a.py").write_bytes("#\r\ndef f(x): '天气'\r\n".encode())
    assert files.search_files(pattern) == "a.py:2: def f(x): '天气'"


def test_a_match_in_a_huge_line_is_shown_with_its_surroundings(files, root):
    (root / "a.json").write_text("." * (2**19 - 3) + "needle" + "." * 200_000)
    assert re.fullmatch(r"a.json:1: …\.{60}needle\.{134}…", files.search_files("needle"))


def test_a_catastrophic_pattern_is_stopped(files, root, monkeypatch):
    monkeypatch.setattr(reading, "SECONDS", 0.2)
    (root / "a").write_text("a" * 80 + "!")
    with pytest.raises(ToolError, match="simpler pattern"):
        files.search_files("(a+)+$")


def test_line_numbers_hold_deep_in_a_big_file(files, root):
    (root / "a.log").write_text("hay\n" * 200_000 + "needle\n\n")
    assert files.search_files("needle|^$") == "a.log:200001: needle\na.log:200002: "
    assert files.read_file("a.log", "200001-200001") == "needle\n"


def test_a_search_that_runs_out_of_time_keeps_its_matches(files, root, monkeypatch):
    monkeypatch.setattr(reading, "SECONDS", 1.5)
    (root / "a.txt").write_text("aaa\n")
    (root / "b.txt").write_text("aa\n" + "a" * 80 + "!")
    *found, note = files.search_files("(a+)+$").splitlines()
    assert found == ["a.txt:1: aaa", "b.txt:1: aa"]
    assert note.startswith("[The search stopped after 1.5 s, in b.txt from line 1.")


def test_a_big_file_is_searched_after_the_small_ones(files, root):
    (root / "a.csv").write_text("needle\n" * 200_000)
    files.write_file("src/deep/z.py", "needle")
    assert files.search_files("needle").startswith("src/deep/z.py:1: needle\na.csv:1: needle\n")


def test_a_key_cannot_be_read_or_guessed_in_pieces(files, root):
    (root / ".env").write_text(f"A_API_KEY={KEY}")
    (root / "a.txt").write_text(f"{'.' * 6990}{KEY}")
    assert "sk-" not in files.read_file("a.txt")
    assert "0123" not in files.read_file("a.txt", "1+6992-")
    for guess in ("sk-made", "hidden"):
        with pytest.raises(ToolError, match="not found"):
            files.edit_file("a.txt", guess, "")


@pytest.mark.parametrize(
    "path", [".git", "lib/.git", "lib/.GIT/HEAD", "bare/HEAD", "bare/refs/heads/main", "alias/HEAD"]
)
def test_no_repository_can_be_written(files, root, path):
    (root / ".git").write_text("gitdir: bare")
    for name in ("objects", "refs"):
        (root / "bare" / name).mkdir(parents=True)
    (root / "bare/HEAD").write_text("ref: refs/heads/main")
    (root / "alias").symlink_to("bare")
    before = tree(root)
    with pytest.raises(ToolError, match="belongs to git"):
        files.write_file(path, "x")
    with pytest.raises(ToolError, match="belongs to git"):
        files.edit_file(path, "bare", "x")
    assert tree(root) == before


def test_the_workspaces_of_a_servers_users_are_out_of_reach(files, root):
    (root / ".thinkact-users/ann").mkdir(parents=True)
    files.replace(root=root / ".thinkact-users/ann").write_file("a.txt", "needle")
    for call in (files.read_file, files.list_files, lambda path: files.write_file(path, "")):
        with pytest.raises(ToolError, match="off limits"):
            call(".thinkact-users/ann/a.txt")
    assert files.list_files() == "No files."
    assert files.search_files("needle").startswith("No line matches")


BODY = "\n".join(["MadeUp+/" * 8, "NotAKey0" * 8, "LastLine=="])
PRIVATE = f"-----BEGIN RSA PRIVATE KEY-----\n{BODY}\n-----END RSA PRIVATE KEY-----\n"


@pytest.mark.parametrize(
    ("name", "text", "secret"),
    [
        ("id_ed25519", PRIVATE.replace("RSA", "OPENSSH"), "NotAKey0" * 8),
        ("tls.pem", PRIVATE.replace("\n", "\r\n"), "NotAKey0" * 8),
        ("a.ppk", f"Private-Lines: 3\n{BODY}\nPrivate-MAC: 00", "NotAKey0" * 8),
        ("master.key", "0f" * 16, "0f" * 16),
        (".netrc", f"machine h\n  login ann password {KEY}\n", KEY),
        (".git-credentials", f"https://ann:{KEY}@h\n", KEY),
        (".pgpass", f"h:5432:*:ann:{KEY}\n", KEY),
        (".pypirc", f"[pypi]\nusername = __token__\npassword: {KEY}\n", KEY),
        (".npmrc", f"save-exact=true\n//h:8080/npm/:_authToken={KEY}\n", KEY),
        (".yarnrc.yml", f'npmScopes:\n  a:\n    npmAuthToken: "{KEY}"\n', KEY),
        ("credentials", f"[default]\naws_secret_access_key = {KEY}\n", KEY),
    ],
    ids=lambda value: value[:12],
)
def test_a_file_of_logins_or_a_private_key_is_a_key_file(files, root, name, text, secret):
    (root / name).write_bytes(text.encode())
    (root / "copy").write_text(secret)
    with pytest.raises(ToolError, match="off limits"):
        files.read_file(name)
    assert files.read_file("copy") == "[hidden key]"


def test_such_a_file_with_no_key_in_it_is_ordinary(files, root):
    for name, text in {
        ".npmrc": "always-auth=true\n# token: see the wiki\n//h/:_authToken=${NPM_TOKEN}",
        ".pypirc": "[pypi]\nrepository = https://h:8080/\nusername = __token__",
        "ca.pem": PRIVATE.replace("RSA PRIVATE KEY", "CERTIFICATE").strip(),
        "id_rsa.pub": f"ssh-rsa {'MadeUp+/' * 8} ann@h",
        "pem.py": 'START = "-----BEGIN PRIVATE KEY-----"\nEND = "-----END PRIVATE KEY-----"',
    }.items():
        (root / name).write_text(text)
        assert files.read_file(name) == text


@pytest.mark.parametrize("end", ["\n", "\\n", '\\n"\n    "'])
def test_a_private_key_in_any_other_file_is_hidden_and_kept(files, root, end):
    text = "port: 1\n" + PRIVATE.replace("\n", end)
    (root / "app.yml").write_text(text)
    shown = files.read_file("app.yml")
    assert f"-----{end}[hidden key]{end}-----END" in shown
    files.write_file("app.yml", shown.replace("port: 1", "port: 2"))
    assert (root / "app.yml").read_text().strip() == text.replace("port: 1", "port: 2").strip()
