"""Git works in the sandbox, and its history outlasts whatever a command does."""

import asyncio
import os
import shutil
import sys
from pathlib import Path

import pytest

from support.shells import attempt, bubblewrap, confined, git, landlock, unasked, until, waits
from thinkact.toolsets import Files
from thinkact.toolsets.sandbox import folders, git_copies

KEY = "sk-made-up-0123456789"
FIXTURES = Path(__file__).parent.parent / "fixtures"
HISTORY = """
git init -q -b main; echo 1 > a; git add a; git commit -qm first; git tag -am one v1
git checkout -qb feature; echo f > f; git add f; git commit -qm unmerged; git checkout -q main
git gc -q
echo 2 > a; git commit -qam second
for n in 3 4; do echo $n > a; git stash -qm "draft $n"; done
"""
REFS = "git fsck --no-dangling; git log --format=%H; git for-each-ref; git stash list"
STATE = f"{REFS}; git reflog"
WRECKS = [
    "rm -rf .git; git init",
    "rm -rf .git; git init -b main; git add .; git commit -m anew",
    "chmod -R u+w .git; find .git/objects -type f -exec truncate -s 0 {} +",
    "rm -r .git/refs .git/packed-refs .git/logs",
    "echo junk > .git/refs/heads/feature",
    "git stash clear; git reset --hard HEAD~; git reflog expire --expire=now --all;"
    "git gc --prune=now",
    "git branch -D feature; git tag -d v1; git stash clear",
]


@pytest.fixture
def repository(root):
    git(root, HISTORY)
    return root


@pytest.mark.slow
@confined
async def test_history_is_as_it_was_after_each_wreck(make, repository, kind):
    shell, before = make(), git(repository, STATE)
    for command in WRECKS:
        assert "Commands cannot delete git history" in await attempt(shell, command)
        lines = git(repository, STATE).splitlines()
        assert [line for line in lines if "/kept/" not in line] == before.splitlines(), command
    if kind == "landlock":  # under bubblewrap `git init` fails on the read-only settings
        assert "anew" in git(repository, "git log --all")


@confined
async def test_ordinary_git_needs_no_approval_and_is_left_alone(make, repository):
    results = await unasked(
        make(),
        "git status && git diff && git checkout -b next && echo 5 > b && git add . &&"
        "git commit -m third && git checkout main && git merge feature && git merge next -m both",
        "git branch -d next && git stash pop && git commit -am popped",
    )
    assert all(result.startswith("Exit code 0") for result in results), results
    assert "Commands cannot" not in "".join(results)
    assert git(repository, "git branch; git stash list --format=%gs").splitlines() == [
        "  feature",
        "* main",
        "On main: draft 3",
    ]


@landlock
async def test_rewritten_commits_stay_reachable(make, repository):
    shell, old = make(), git(repository, "git stash clear; git rev-parse HEAD").strip()
    assert old[:10] in await shell.run_command("git commit -q --amend -m reworded")
    await shell.run_command(f"git update-ref -d refs/thinkact/kept/{old}; rm -r .git/logs")
    assert git(repository, "git log -1 --format=%s") == "reworded\n"
    assert "commit: second" in git(repository, "git reflog")
    assert old in git(repository, "git rev-list --all")


@pytest.mark.slow
@confined
async def test_nested_repositories_and_worktrees_are_kept(make, root, outside):
    git(
        root,
        f"""
        git init -q; git commit -q --allow-empty -m top; git worktree add -q '{outside}/far'
        git worktree add -q --detach near; git -C near commit -q --allow-empty -m detached
        git worktree add -q linked; touch linked/a
        for d in node_modules/x old; do git init $d; git -C $d commit --allow-empty -m $d; done
        git clone -q --bare old bare.git
        """,
    )
    await make().run_command(
        "rm -rf node_modules bare.git linked/.git; git worktree remove near; git worktree prune;"
        "mv old new"
    )
    subjects = f"for d in node_modules/x bare.git new linked '{outside}/far'; do"
    subjects += ' git -C "$d" log -1 --format=%s; done; git -C linked branch --show-current'
    assert git(root, subjects).split() == ["node_modules/x", "old", "old", "top", "top", "linked"]
    assert "detached" in git(root, "git log --all")
    assert not (root / "old").exists()
    assert not (root / "near").exists()


@landlock
async def test_putting_back_follows_no_link(make, repository, outside):
    await make().run_command(f"rm -rf .git; ln -s '{outside}' .git")
    assert os.listdir(outside) == ["private.txt"]
    assert "second" in git(repository, "git log")


@pytest.mark.slow
@confined
async def test_history_comes_back_after_a_cancelled_command(make, repository):
    task = asyncio.create_task(make().run_command("rm -rf .git; touch gone; sleep 100"))
    await until((repository / "gone").exists)
    task.cancel()
    await asyncio.wait([task])
    assert "second" in git(repository, "git log")


@pytest.mark.slow
@confined
@pytest.mark.parametrize("by", ["run", "undo"])
async def test_history_comes_back_after_the_agent_was_killed(make, repository, outside, kind, by):
    shell, before = make(), git(repository, REFS)
    code = (
        "import asyncio; from thinkact.toolsets import Shell;"
        "asyncio.run(Shell().run_command('rm -rf .git; touch gone; sleep 100'))"
    )
    environment = os.environ | {"THINKACT_SANDBOX": kind, "TMPDIR": str(outside)}
    agent = await asyncio.create_subprocess_exec(
        sys.executable, "-c", code, cwd=repository, env=environment
    )
    await until((repository / "gone").exists)
    agent.kill()
    await agent.wait()
    if by == "run":
        await unasked(shell)  # with no command in it
        assert git(repository, REFS) == before
        assert "interrupted command" in await shell.run_command("true")
    else:
        assert (await asyncio.to_thread(Files(repository).undo)).removed == ["gone"]
    assert git(repository, REFS) == before
    assert "commit: second" in git(repository, "git reflog")


@landlock
async def test_a_record_of_version_1_is_still_acted_on(make, root):
    shutil.copytree(FIXTURES / "git-copies-v1", folders.workspace_data(root) / "git")
    await unasked(make())
    assert git(root, "git log --format=%s") == "first\n"


@pytest.mark.slow
@bubblewrap
async def test_big_objects_are_protected_without_a_copy(make, root):
    (root / "big").write_bytes(os.urandom(4_100_000))
    git(root, "git init -q; git add big; git commit -qm big; git gc -q; rm big")
    await attempt(
        make(), "cd .git; chmod -R u+w .; truncate -s0 objects/pack/*; mv objects o; rm -rf *"
    )
    git(root, "git fsck; git checkout big")
    copies = (folders.workspace_data(root) / "git").rglob("*")
    assert sum(path.stat().st_size for path in copies) < 1_000_000


@landlock
async def test_history_too_big_to_copy_needs_approval(make, repository, monkeypatch):
    monkeypatch.setattr(git_copies, "MAX_BYTES", 100)
    assert await waits(make())


@bubblewrap
async def test_key_files_neither_break_git_nor_get_recorded(make, root):
    git(
        root,
        f"""
        git init -q -b main; mkdir api; echo 1 > a; echo PORT=1 > .env.test; echo PORT=2 > api/x.env
        git add .; git commit -qm first; git branch prod.env
        git checkout -qb other; echo PORT=3 > .env.test; git commit -qam port; git checkout -q main
        echo ODD={KEY} >> api/x.env; echo ODD={KEY} > .env
        """,
    )
    results = await unasked(
        make(),
        "echo 2 > a && git diff && git stash -u && git stash pop && git commit -am second &&"
        "touch b && git add -A && git commit -m third && git merge other -m both &&"
        "git log prod.env && cat .env.test api/x.env",
        "cat .env; git add -f .env; git commit -am key",
    )
    assert results[0].startswith("Exit code 0"), results
    assert results[0].endswith("PORT=3\nPORT=2\n")
    assert KEY not in "".join(results) + git(root, "git log -p --all")
    assert git(root, "git status --short").splitlines() == [" M api/x.env", "?? .env"]
    assert git(root, "git show HEAD:api/x.env") == "PORT=2\n"
    assert (root / "api/x.env").read_text() == f"PORT=2\nODD={KEY}\n"


@pytest.mark.slow
@bubblewrap
async def test_a_commands_own_change_to_a_committed_key_file_can_be_committed(make, root):
    git(root, "git init -q; echo PORT=1 > .env.test; git add .; git commit -qm first")
    shell = make()
    await shell.run_command("echo PORT=2 > .env.test")
    await shell.run_command("git commit -am second")
    (root / ".env.test").write_text(f"ODD={KEY}")
    assert (await shell.run_command("cat .env.test")).endswith("\nPORT=2\n")


@pytest.mark.slow
@landlock
async def test_a_submodules_history_comes_back_to_its_place(make, root, outside):
    git(outside, "git init -q; git commit -q --allow-empty -m lib")
    git(root, f"git init -q; git -c protocol.file.allow=always submodule add -q '{outside}' lib")
    await make().run_command("mv .git aside")
    assert git(root, "git -C lib log --format=%s") == "lib\n"


@bubblewrap
async def test_a_hidden_file_moved_to_a_committed_ones_place_stays_hidden(make, root):
    git(root, "git init -q; mkdir a b; echo PORT=1 > a/.env; git add .; git commit -qm first")
    (root / "b/.env").write_text(f"ODD={KEY}")
    shell = make()
    await shell.run_command("rm -r a; mv b a")
    assert KEY not in await attempt(shell, "cat a/.env")


HOOK = "hook() { mkdir -p ${1%/*}; printf '#!/bin/sh\\ntouch ran\\n' > $1; chmod +x $1; }\n"
COMMIT = "git commit -q --allow-empty -m mine"


@pytest.mark.parametrize("kind", [pytest.param("bubblewrap", marks=pytest.mark.slow), "landlock"])
async def test_no_hook_or_setting_of_a_command_runs_at_the_users_commit(make, root):
    git(root, "git init -q a; git init -q b; echo '#!/bin/sh' > a/.git/hooks/pre-push")
    config = (root / "a/.git/config").read_text()
    result = await make().run_command(
        HOOK + "hook a/.git/hooks/pre-commit; hook a/.git/hooks/pre-push; hook x/pre-commit;"
        "git -C a config core.hooksPath ../x; rm -r b/.git/hooks; ln -s ../../x b/.git/hooks;"
        "git init -q c; git -C c config core.fsmonitor 'touch ran'; git -C c remote add o 'u\"rl'"
    )
    assert "a/.git/config, a/.git/hooks/pre-commit, a/.git/hooks/pre-push, b/.git/hooks" in result
    git(root, f"for d in a b c; do (cd $d; {COMMIT}); done")
    assert not list(root.rglob("ran"))
    assert (root / "a/.git/config").read_text() == config
    assert (root / "a/.git/hooks/pre-push").read_text() == "#!/bin/sh\n"
    assert git(root, "git -C c remote get-url o") == 'u"rl\n'


@pytest.mark.slow
@confined
async def test_git_is_not_pointed_at_another_folders_hooks(make, root):
    await make().run_command(
        HOOK + "git init -q; cp -r .git x; rm x/HEAD; hook x/hooks/pre-commit;"
        "echo ../x > .git/commondir"
    )
    git(root, COMMIT)
    assert not (root / "ran").exists()


@pytest.mark.slow
@landlock
async def test_everyday_settings_and_the_users_own_hooks_stay(make, root):
    git(root, HOOK + f"git init -q a; cd a; {COMMIT}; git config alias.s status; hook .git/hooks/x")
    result = await make().run_command(
        "cd a; git remote add o url; git config user.name Ann; git worktree add -q ../w; cd ..;"
        "git clone -q a b; git -C b -c protocol.file.allow=always submodule add -q ../a lib"
    )
    assert "Commands cannot" not in result + await make().run_command("mv a moved")
    assert git(root, "cd moved; git s -s; git remote; ls .git/hooks/x") == "o\n.git/hooks/x\n"


@pytest.mark.slow
@landlock
async def test_a_hook_does_not_pass_for_the_users_in_a_command_that_overlaps(make, root):
    git(root, "git init -q")
    wait = "until [ -e {} ]; do sleep 0.02; done".format
    first = asyncio.create_task(
        make().run_command(f"{HOOK}hook .git/hooks/pre-commit; touch a; {wait('b')}")
    )
    await until((root / "a").exists)
    second = asyncio.create_task(make().run_command(f"touch b; {wait('c')}"))
    await first
    (root / "c").touch()
    await second
    assert not (root / ".git/hooks/pre-commit").exists()
