"""Undoing turns, with real tools on real folders."""

import os
import shutil
import sqlite3
import stat
import subprocess
import sys
import threading
import time
from contextlib import closing

import pytest

from support import ROOT
from support.calling import finished
from support.provider import wait_until
from thinkact import Agent, Approve, Call, StorageError, UsageError
from thinkact.testing import ScriptedModel
from thinkact.toolsets import Files, Shell
from thinkact.toolsets.support import undo_folder
from thinkact.toolsets.undo import scan, store

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the commands are for a POSIX shell")

APPROVED_TURN = """
import sys
from thinkact import Agent, Approve, Call
from thinkact.testing import ScriptedModel
from thinkact.toolsets import Shell
model = ScriptedModel([Call("run_command", {"command": sys.argv[2]}), "Done."])
agent = Agent(model, tools=[Shell(sys.argv[1], sandbox="none")])
result = agent.run("Go.")
agent.run(thread=result.thread, decisions={result.pending[0].id: Approve()})
"""


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


def as_call(step):
    return Call("run_command", {"command": step}) if isinstance(step, str) else step


def write(path, content):
    return Call("write_file", {"path": path, "content": content})


def agent_for(root, *steps, sandbox=None, **options):
    model = ScriptedModel([*map(as_call, steps), "Done."])
    return Agent(model, tools=[Files(root), Shell(root, sandbox=sandbox)], **options)


def approve_all(agent, result):
    while result.pending:
        result = agent.run(thread=result.thread, decisions={result.pending[0].id: Approve()})
    return result


def turn(root, *steps, thread=None, **options):
    """Unconfined and approved, so that a command can do anything on any machine."""
    with agent_for(root, *steps, sandbox="none", **options) as agent:
        result = approve_all(agent, agent.run("Go.", thread=thread))
    assert [event.output for event in finished(result) if event.outcome != "ok"] == []
    return result.thread


def asks(root, step):
    """The question that the default tools put before this step, or None if it just runs."""
    if isinstance(step, str) and Shell(root).sandbox.needs_approval:
        assert not os.environ.get("CI"), "CI needs a sandbox"
        pytest.skip("no sandbox works here")
    with agent_for(root, step) as agent:
        return next((pending.question for pending in agent.run("Go.").pending), None)


def fill(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)


def tree(root):
    def describe(path):
        if path.is_symlink():
            return os.readlink(path)
        return path.stat().st_mode, path.read_bytes() if path.is_file() else None

    return {str(path.relative_to(root)): describe(path) for path in root.rglob("*")}


def sparse(path, size):
    with open(path, "wb") as file:
        file.truncate(size)


@pytest.fixture
def project(root):
    odd = ["中 文.txt", "line\nbreak", "-rf", os.fsdecode(b"\xff\xfe")]
    fill(root, dict.fromkeys(odd, "odd") | {"a.py": "a = 1\n", "src/b.py": "b = 2\n", "nil": ""})
    fill(root, {".gitignore": "out/\n", "out/big.bin": os.urandom(2_500_000), "lib/c.py": "c\n"})
    fill(root, {"node_modules/x/index.js": "patched", "sub/.env": "A=1\n"})
    (root / "empty").mkdir(mode=0o750)
    (root / "a.py").chmod(0o755)
    (root / "link").symlink_to("src")
    (root / "broken").symlink_to("nowhere")
    for folder in (root, root / "lib"):
        subprocess.run(["git", "init", "-q", "--template=", folder], check=True)
    return root


@pytest.mark.parametrize(
    "command",
    [
        "find . -name .git -prune -o ! -type d -exec rm {} + && rm -r src out empty sub node_m*",
        "echo x >> a.py; echo x >> out/big.bin; echo x > lib/c.py; mkdir -p n/e/w; touch n/f",
        "chmod 600 a.py; chmod 555 src; chmod 777 empty; ln -sfn out link",
        "rm -r src a.py link; echo file > src; mkdir -p a.py/in link; echo x > a.py/in/y",
        "mv src moved && ln -s moved src && mv a.py A.py && ln A.py hard",
        "mkdir third && mv lib third/party",
        "cp -p a.py t && echo 'a = 2' > a.py && touch -r t a.py && rm t",
    ],
)
def test_whatever_a_command_did_is_undone_and_redone(project, command):
    before = tree(project)
    turn(project, command)
    after = tree(project)
    assert after != before
    for _ in range(2):
        done = Shell(project).undo()
        assert (tree(project), done.kept, done.lost) == (before, {}, {})
        Files(project).redo()
        assert tree(project) == after


@pytest.mark.slow
@pytest.mark.parametrize("command", ["chmod -R a-w .", "chmod 000 d", "chmod 755 ro; rm -r ro"])
def test_permissions_do_not_stop_an_undo(root, command):
    """In a child that has given up any power to ignore them."""
    fill(root, {"a": "", "d/e/f": "", "ro/g": ""})
    (root / "ro").chmod(0o555)
    before = tree(root), root.stat().st_mode
    limited = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.getuid() == 0)
    code = f"{APPROVED_TURN}\ndone = Shell(sys.argv[1]).undo(); assert not done.kept | done.lost"
    subprocess.run([*limited, sys.executable, "-c", code, root, command], check=True)
    assert (tree(root), root.stat().st_mode) == before


def test_turns_are_undone_one_by_one(root):
    files, states, thread = Files(root), [tree(root)], None
    edit = Call("edit_file", {"path": "d/a", "old": "1", "new": "2"})
    for steps in ([write("d/a", "1")], [edit, "cp d/a b"], ["rm -r d"]):
        thread = turn(root, *steps, thread=thread)
        states.append(tree(root))
    turn(root, "ls", thread=thread)
    for number in (3, 2, 1):
        done = files.undo(thread)
        assert (done.thread_id, done.turn, tree(root)) == (thread.id, number, states[number - 1])
    assert (files.undo(), files.diff()) == (None, "")
    for number in (1, 2, 3):
        assert (files.redo().turn, tree(root)) == (number, states[number])
    assert files.redo() is None


def test_a_thread_or_a_turn_can_be_named(root):
    first = turn(root, "touch one")
    turn(root, "touch two", thread=first)
    turn(root, "touch other")
    assert "b/one" in Files(root).diff(first.id, turn=1)
    assert Files(root).undo(first, turn=1).removed == ["one"]
    assert Files(root).undo(first).removed == ["two"]
    assert (Files(root).undo("no such thread"), list(tree(root))) == (None, ["other"])
    with pytest.raises(UsageError, match=r"result\.thread"):
        Files(root).undo(3)


def test_later_work_is_kept_unless_forced_and_then_comes_back(root):
    fill(root, {"a": "old", "b": "old", "c": "old"})
    thread = turn(root, "echo new | tee a b c; mkdir d; touch d/x")
    fill(root, {"a": "the user's", "d/mine": "the user's"})
    turn(root, "echo another thread > b")
    done = Files(root).undo(thread)
    assert (done.restored, done.removed, list(done.kept)) == (["c"], ["d/x"], ["a", "b"])
    kept = tree(root)
    assert [kept[name][1] for name in ("a", "d/mine")] == [b"the user's"] * 2
    assert Files(root).undo(thread, force=True).restored == ["a", "b"]
    assert [(root / name).read_text() for name in "abc"] == ["old"] * 3
    Files(root).redo()
    assert tree(root) == kept


def test_what_the_user_does_while_a_turn_waits_is_not_the_turns(root):
    with agent_for(root, "echo 1 > a", "echo 3 >> a; touch b", sandbox="none") as agent:
        result = agent.run("Go.")
        result = agent.run(thread=result.thread, decisions={result.pending[0].id: Approve()})
        fill(root, {"a": "the user's\n", "mine": ""})
        approve_all(agent, result)
    done = Files(root).undo()
    assert (done.removed, list(done.kept), sorted(tree(root))) == (["b"], ["a"], ["a", "mine"])


def test_threads_that_work_at_once_keep_each_others_changes(root, outside):
    waits = f"touch '{outside}/on'; until [ -e '{outside}/off' ]; do sleep .02; done"
    slow = threading.Thread(target=turn, args=[root, waits], kwargs={"thread": "slow"})
    slow.start()
    try:
        wait_until((outside / "on").exists)
        turn(root, write("by-tool", "x"), "touch by-command")
        with pytest.raises(UsageError, match="changing files now"):
            Files(root).undo()
    finally:
        (outside / "off").touch()
        slow.join()
    assert list(Files(root).undo("slow").kept) == ["by-command"]
    assert sorted(tree(root)) == ["by-command", "by-tool"]


def test_undo_follows_no_link_out_of_the_workspace(root, outside):
    fill(root, {"d/private.txt": "ours"})
    turn(root, "rm d/private.txt")
    (root / "d").rmdir()
    (root / "d").symlink_to(outside)
    assert list(Files(root).undo(force=True).kept) == ["d/private.txt"]
    assert [path.read_text() for path in outside.iterdir()] == ["for my eyes"]


def test_a_repository_is_kept_whole(root):
    fill(root, {"r.git/HEAD": "", "r.git/objects/1": "", "r.git/refs/main": "1"})
    turn(root, "touch a r.git/objects/2; echo 2 > r.git/refs/main")
    fill(root, {"r.git/objects/3": "", "r.git/refs/main": "3"})
    assert Files(root).undo().removed == ["a"]
    assert sorted(os.listdir(root / "r.git/objects")) == ["1", "2", "3"]


def test_a_new_repository_does_not_move_to_an_unrelated_folder(root):
    fill(root, {"old/LICENSE": "same", "old/a.py": "a"})
    turn(root, "mkdir new; cp old/LICENSE new; git init -q new; rm -r old")
    Files(root).undo()
    assert (sorted(os.listdir(root / "old")), os.listdir(root / "new")) == (
        ["LICENSE", "a.py"],
        [".git"],
    )


def test_a_write_that_was_killed_leaves_no_temporary_file(root):
    code = (
        "import os; from thinkact.toolsets import Files; os.replace = lambda *a, **k: os._exit(9);"
        "Files().write_file('new/a', 'text')"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=root).returncode == 9
    assert len(os.listdir(root / "new")) == 1
    Files(root).undo()
    assert os.listdir(root) == []


def test_other_users_workspaces_are_left_alone(root):
    fill(root, {".thinkact-users/ann/a": "old"})
    turn(root, "echo new | tee .thinkact-users/ann/a b")
    assert "ann" not in Files(root).diff()
    assert Files(root).undo().restored == []


def test_caches_are_undone_quietly(root):
    turn(root, "mkdir __pycache__; touch a.py __pycache__/a.pyc")
    turn(root, "echo again > __pycache__/a.pyc")
    assert "pyc" not in Files(root).diff()
    assert (Files(root).undo().removed, tree(root)) == (["a.py"], {})


def test_the_model_is_told_once(root):
    thread = turn(root, write("a.py", "1"))
    Files(root).undo()
    for _ in range(2):
        agent = agent_for(root)
        agent.run("And now?", thread=thread)
        seen = " ".join(str(message.content) for message in agent.model.requests[0].messages)
        assert seen.count("undid your changes to a.py") == 1


def test_a_turn_that_goes_on_after_an_undo_is_told_before_it_changes_more(root):
    with agent_for(root, write("a", ""), "touch b", "touch c", sandbox="none") as agent:
        waiting = agent.run("Go.")
        Files(root).undo()
        _, stopped, ran = finished(approve_all(agent, waiting))
    assert "undid your changes to a (now deleted)" in stopped.output
    assert (ran.outcome, list(tree(root))) == ("ok", ["c"])


def test_the_diff_applies_as_a_patch(root):
    lines = [f"line {number}\n" for number in range(200)]
    fill(root, {"long": "".join(lines), "gone": "x\n", "open": "no end", "same": "a\n" * 9})
    before = tree(root)
    turn(root, "sed -i '5d;100s/^/-- /;$a end' long; rm gone; echo >> open; echo a | tee -a same n")
    diff = Files(root).diff()
    assert "+-- line 99\n" in diff
    assert "line 30" not in diff
    subprocess.run(["git", "apply", "-R"], input=diff.encode(), cwd=root, check=True)
    assert tree(root) == before


def test_each_of_a_turns_changes_to_one_file_shows_its_own_diff(root, caplog):
    thread = turn(root, "echo one > a", "echo two > a", "rm a")
    diffs = [event.notes["diff"] for event in thread.events if event.type == "call_finished"]
    assert [diff.partition("@@\n")[2] for diff in diffs] == ["+one\n", "-one\n+two\n", "-two\n"]
    assert not caplog.text


def test_the_diff_reads_any_encoding_and_shows_no_key(root):
    key, text = "sk-0123456789abcdefghij", "第一行，你好世界\n"
    fill(root, {".env": f"API_KEY={key}\n", "sub/prod.env": "HOST=inner\n", "bin": b"\0\1"})
    fill(root, {"gbk": text.encode("gbk"), "wide": text.encode("utf-16")})
    thread = turn(root, "rm gbk wide bin; mv sub/prod.env x; cat .env .env > y; echo Z=zed >> .env")
    (noted,) = [event.notes["diff"] for event in thread.events if event.type == "call_finished"]
    for diff in (Files(root).diff(), noted):
        assert diff.count(f"-{text}") == 2
        assert all(part in diff for part in ("[Binary]", "b/.env", "b/x", "+API_KEY=[hidden"))
        assert not any(secret in diff for secret in (key, "inner", "zed"))
    Files(root).undo()
    assert (root / "sub/prod.env").read_text() == "HOST=inner\n"


def test_past_the_size_limit_a_change_needs_approval(root):
    assert asks(root, "touch a") is None
    sparse(root / "big.bin", 300_000_000)
    assert "big.bin is over 250 MB" in asks(root, "touch b")
    assert "big.bin is over 250 MB" in asks(root, write("big.bin", ""))
    assert asks(root, write("small", "")) is None
    turn(root, "rm big.bin small")
    done = Files(root).undo()
    assert (done.restored, list(done.lost)) == (["small"], ["big.bin"])
    for number in range(5):
        sparse(root / f"part{number}", 240_000_000)
    assert "over 1,000 MB" in asks(root, "touch b")


def test_too_many_files_need_approval_and_undo_admits_it(root, monkeypatch):
    monkeypatch.setattr(scan, "MAX_ENTRIES", 10)
    fill(root, {"a": "old"} | {f"many/{number}": "" for number in range(20)})
    assert "over 10 files" in asks(root, "true")
    turn(root, "rm a many/1")
    done = Files(root).undo()
    assert (done.restored, list(done.lost)) == (["a"], ["."])
    turn(root, "rm many/1?; rm many/[2-8]")  # which brings the rest into view, as if it were new
    Files(root).undo(force=True)
    assert sorted(os.listdir(root / "many")) == ["0", "9"]


@pytest.mark.parametrize(
    "marks", [["node_modules/x"], ["env/pyvenv.cfg", "env/CACHEDIR.TAG"], ["env/conda-meta/x"]]
)
def test_an_edit_deep_in_installed_packages_is_undone(root, marks, monkeypatch):
    monkeypatch.setattr(scan, "MAX_CACHE_ENTRIES", 1)
    monkeypatch.setattr(scan, "MAX_ENTRIES", 9)  # for the packages, and again for the rest
    deep = f"{marks[0].partition('/')[0]}/lib/x/a.js"
    fill(root, dict.fromkeys([*marks, *"abcdef"], "") | {deep: "patched by the user"})
    assert asks(root, f"echo > {deep}") is None
    assert "-patched by the user" in Files(root).diff()
    assert Files(root).undo().restored == [deep]
    assert (root / deep).read_text() == "patched by the user"


def test_the_diff_sums_up_an_install_and_undo_removes_it(root):
    turn(root, "mkdir node_modules; touch $(seq -f node_modules/%g 101); echo mine > z")
    diff = Files(root).diff()
    assert ("+mine" in diff, "[101 paths changed]" in diff, "/7" in diff) == (True, True, False)
    Files(root).undo()
    assert os.listdir(root) == []


@pytest.mark.parametrize("mark", [".next/x", "target/CACHEDIR.TAG"])
def test_a_large_build_cache_is_not_copied_and_needs_no_approval(root, mark):
    folder = mark.partition("/")[0]
    fill(root, {mark: "", f"{folder}/lib/a.js": "old"})
    sparse(root / folder / "lib/huge", 2_000_000_000)
    assert asks(root, "touch a") is None
    assert sum(path.stat().st_size for path in undo_folder().rglob("*")) < 1_000_000
    turn(root, Call("edit_file", {"path": f"{folder}/lib/a.js", "old": "old", "new": "new"}), "ls")
    assert Files(root).undo().restored == [f"{folder}/lib/a.js"]
    turn(root, f"rm {folder}/lib/huge")
    done = Files(root).undo()
    assert (done.removed, list(done.lost)) == ([], [folder])


def test_packages_too_large_to_copy_need_approval_and_undo_tells_of_an_edit(root):
    fill(root, {"node_modules/x/lib/a.js": "patched by the user"})
    sparse(root / "node_modules/huge", 2_000_000_000)
    assert "packages in node_modules" in asks(root, "echo > node_modules/x/lib/a.js")
    turn(root, "cd node_modules/x; mkdir __pycache__; touch __pycache__/a.pyc")
    assert Files(root).undo() is None
    turn(root, "echo > node_modules/x/lib/a.js")
    assert "node_modules" in Files(root).diff()
    assert list(Files(root).undo().lost) == ["node_modules"]


def test_source_beside_a_virtual_environment_is_covered(root):
    fill(root, {"api/pyvenv.cfg": "", "api/main.py": "mine", "api/lib/site-packages/x": ""})
    sparse(root / "api/lib/site-packages/huge", 2_000_000_000)
    turn(root, "rm api/main.py")
    assert Files(root).undo().restored == ["api/main.py"]


def test_with_nowhere_to_keep_copies_a_change_needs_approval(root, outside, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(outside / "private.txt"))
    assert "cannot be undone" in asks(root, write("a", "1"))
    turn(root, write("a", "1"))
    assert (root / "a").read_text() == "1"


def test_copies_that_commands_could_reach_do_not_count(root, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(root / "data"))
    assert "own copies" in asks(root, "true")


def test_the_copies_are_private_and_elsewhere(project):
    before = tree(project)
    turn(project, "true")
    assert tree(project) == before
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in undo_folder().glob("**")} == {0}


TAKE_THE_LOCK = """
import sqlite3, sys
sqlite3.connect(sys.argv[1], timeout=0).execute("BEGIN IMMEDIATE")
"""


def test_a_database_in_use_keeps_its_lock_and_is_covered(root):
    with closing(sqlite3.connect(root / "app.db", isolation_level=None)) as database:
        database.executescript("CREATE TABLE t (x); BEGIN IMMEDIATE")
        turn(root, "true")
        other = subprocess.run([sys.executable, "-c", TAKE_THE_LOCK, root / "app.db"], stderr=-1)
        assert b"locked" in other.stderr
        before = (root / "app.db").stat().st_size
        turn(root, "rm app.db")
    assert Files(root).undo().restored == ["app.db"]
    assert (root / "app.db").stat().st_size == before > 0


OTHER_AGENT = """
from thinkact import Agent
from thinkact.testing import ScriptedModel
Agent(ScriptedModel(["Hi."]), journal="theirs.db").run("Hello")
"""


def test_no_journal_is_rolled_back(root):
    fill(root, {"other.py": OTHER_AGENT})
    turn(root, f"touch a; '{sys.executable}' other.py", journal=root / "ours.db", thread="t")
    assert Files(root).undo().removed == ["a"]
    for name in ("ours.db", "theirs.db"):
        assert len(agent_for(root, journal=root / name).threads.list()) == 1


def test_a_turn_is_undone_after_a_crash_but_not_what_the_user_did_next(root):
    fill(root, {"a": "old", "d/b": "old", "c": "old"})
    command = "echo new > a; rm d/b; sleep 20"
    with subprocess.Popen([sys.executable, "-c", APPROVED_TURN, root, command]) as child:
        try:
            wait_until(lambda: not (root / "d/b").exists())
            (pulse,), changed = undo_folder().glob("*/*.pulse"), time.time()
            wait_until(lambda: pulse.stat().st_mtime > changed)  # however busy the machine is
        finally:
            child.kill()
    died = time.time()
    wait_until(lambda: time.time() > died + 0.3)  # nobody types sooner after a crash
    fill(root, {"c": "the user's", "mine": ""})
    done = Files(root).undo()
    assert (done.restored, done.removed, list(done.kept)) == (["a", "d/b"], [], ["c", "mine"])


@pytest.mark.slow
@pytest.mark.parametrize("then", ["undo", "redo"])
def test_an_undo_that_is_killed_at_any_step_can_go_either_way(root, then):
    fill(root, {"a": "old", "d/b": "old", "e": "old"})
    before = tree(root)
    turn(root, "echo new > a; rm -r d e; echo new > d; mkdir e; touch e/f")
    after = tree(root)

    def undo_until(steps):
        def hook(event, arguments):
            changes = event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.chmod")
            if changes and not os.path.isabs(str(arguments[0])) and next(steps, None) is None:
                os._exit(9)

        sys.addaudithook(hook)
        Files(root).undo()

    for count in range(100):
        if not (child := os.fork()):
            try:
                undo_until(iter(range(count)))
                os._exit(0)
            finally:
                os._exit(1)
        if not (code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])):
            break
        assert code == 9
        assert getattr(Files(root), then)().kept == {}
        assert tree(root) == (before if then == "undo" else after), count
        if then == "undo":
            Files(root).redo()
        assert tree(root) == after, count
    assert count > 8
    assert tree(root) == before


@pytest.mark.slow
def test_two_processes_undo_one_turn_each(root):
    for number in range(3):
        turn(root, f"echo {number} > a")
    code = "from thinkact.toolsets import Files; assert Files().undo().restored"
    children = [subprocess.Popen([sys.executable, "-c", code], cwd=root) for _ in range(2)]
    assert [child.wait() for child in children] == [0, 0]
    assert (root / "a").read_text() == "0\n"


def test_old_turns_and_their_copies_are_pruned(root, monkeypatch):
    monkeypatch.setattr(store, "KEPT_RECORDS", 2)
    for _ in range(4):
        turn(root, "head -c 1000000 /dev/urandom > a")
    (database,) = undo_folder().glob("*/copies.db")
    assert 3_000_000 < database.stat().st_size < 3_500_000
    monkeypatch.setattr(store, "KEPT_BYTES", 1)
    turn(root, "rm a")
    assert database.stat().st_size < 1_500_000
    assert (Files(root).undo().restored, Files(root).undo()) == (["a"], None)


def test_the_copies_of_a_workspace_long_unused_are_removed(root, outside):
    turn(outside, "touch a")
    (mark,) = undo_folder().glob("*/root")
    os.utime(mark, (0, time.time() - 31 * 86_400))
    turn(root, "touch a")
    assert (mark.parent.exists(), Files(root).undo().removed) == (False, ["a"])


def test_a_damaged_copy_is_not_restored(root):
    fill(root, {"a": "old"})
    turn(root, "echo new > a")
    with closing(sqlite3.connect(next(undo_folder().glob("*/copies.db")))) as database, database:
        database.execute("UPDATE content SET data = x'00' WHERE data = ?", [b"old"])
    assert Files(root).undo().kept == {"a": "its copy is damaged"}
    assert (os.listdir(root), (root / "a").read_text()) == (["a"], "new\n")


def test_format_1_opens_and_a_later_one_is_refused(root):
    """Never edit the fixture. Its turn changed a.txt, made new.txt, and removed d and link."""
    fill(root, {"a.txt": "新\n", "new.txt": ""})
    for path in root.iterdir():
        path.chmod(0o644)
    database = store.store_folder(root.resolve()) / "copies.db"
    database.parent.mkdir(parents=True)
    shutil.copy(ROOT / "tests/fixtures/undo_v1.db", database)
    assert "-旧\n+新\n" in Files(root).diff("对话-1")
    Files(root).undo("对话-1")
    assert tree(root) == {
        "a.txt": (0o100644, "旧\n".encode()),
        "d": (0o40755, None),
        "d/run.sh": (0o100755, b"true\n"),
        "link": "a.txt",
    }
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("PRAGMA user_version = 2")
    with pytest.raises(StorageError, match="Upgrade thinkact"):
        Files(root).redo()


def test_a_diff_does_not_show_a_key_file_that_is_gone(root):
    fill(root, {"a/.npmrc": "_authToken=made-up-0123"})
    turn(root, "rm -r a")
    assert "[May hold keys" in Files(root).diff()


@pytest.mark.parametrize("how", ["delete", "prune", "erase"])
def test_deleting_a_thread_removes_its_copies_and_no_others(root, tmp_path, how):
    fill(root, {"b": "first"})
    steps = write("a", "draft of Ann"), Call("edit_file", {"path": "b", "old": "first", "new": "2"})
    with agent_for(root, *steps, journal=str(tmp_path / "j.db")) as agent:
        agent.run("Go.", thread="t", user="ann")
        (root / "a").unlink()
        edit = Call("edit_file", {"path": "b", "old": "2", "new": "3"})
        turn(root, edit, thread="t", journal=str(tmp_path / "namesake.db"))
        getattr(agent.threads, how)({"delete": "t", "prune": time.time() + 1, "erase": "ann"}[how])
    assert b"draft of Ann" not in next(undo_folder().glob("*/copies.db")).read_bytes()
    assert Files(root).undo().restored == ["b"]
    assert Files(root).undo() is None
    assert (root / "b").read_text() == "2"
