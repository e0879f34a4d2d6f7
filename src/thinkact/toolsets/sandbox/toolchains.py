"""What a command needs from outside the workspace: folders to read, variables, and a Python."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Collection, Iterator
from contextlib import suppress
from glob import glob
from importlib.util import find_spec
from pathlib import Path

from thinkact.toolsets.support import short_hash
from thinkact.toolsets.workspace import Workspace, is_key_file

_SYSTEM = "/usr /bin /sbin /lib /lib32 /lib64 /nix/store /sys/devices/system/cpu /sys/fs/cgroup"
# Names of system folders in which an application, with its private files, may be installed too.
_SHARED = ("usr", "local", "share", "lib", "lib64", "libexec")
# The parts of /etc that programs need. The rest holds keys, and the agent may be root.
_ETC = """
    alternatives ld.so.* passwd group nsswitch.conf hosts host.conf resolv.conf gai.conf protocols
    services localtime timezone os-release debian_version locale.alias mime.types magic terminfo
    fonts ssl/certs ssl/cert.pem ssl/openssl.cnf ca-certificates pki/tls/certs pki/ca-trust
    pki/java crypto-policies java* python* perl php R texmf maven/m2.conf maven/logging gitconfig
"""
# Version managers: the variable that says where each is, and its usual place in the home folder.
_MANAGERS = {
    "PYENV_ROOT": ".pyenv",
    "RUSTUP_HOME": ".rustup",
    "NVM_DIR": ".nvm",
    "RBENV_ROOT": ".rbenv",
    "ASDF_DATA_DIR": ".asdf",
    "VOLTA_HOME": ".volta",
    "JAVA_HOME": None,
    "GOROOT": None,
    "DOTNET_ROOT": None,
}
_IN_HOME = """
    .local/lib .local/share/uv/python .local/share/uv/tools .local/share/pipx/venvs
    .local/share/mise/installs .local/share/fnm .sdkman/candidates
"""
# What is readable beside a bin on PATH. Not everything, as ~/.cargo holds credentials there.
_PREFIX_PARTS = "bin lib lib64 libexec include pyvenv.cfg conf jmods release ssl/cacert.pem"
_PASSED = """
    LANG LANGUAGE LC_ALL LC_CTYPE TZ USER LOGNAME CONDA_PREFIX PYENV_VERSION
    RUSTUP_TOOLCHAIN SYSTEMROOT COMSPEC PATHEXT
"""
_CERTIFICATES = """
    SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS GIT_SSL_CAINFO
"""
_PROXIES = "http_proxy https_proxy no_proxy HTTP_PROXY HTTPS_PROXY NO_PROXY"

# Runs when the commands' Python starts, and adds the agent's packages after its own.
_START = """
import os, site, sys

for folder in {!a}:
    site.addsitedir(folder)
for folder in filter(os.path.isdir, sys.path[:]):
    try:
        os.scandir(folder).close()
    except PermissionError:  # an editable package outside the sandbox, on which pip would fail
        sys.path.remove(folder)
"""


def system() -> list[Path]:
    """The system's folders and files that every command may read."""
    patterns = _SYSTEM.split() + [f"/etc/{name}" for name in _ETC.split()]
    return [Path(path) for pattern in patterns for path in glob(pattern)]


def search_path(workspace: Workspace) -> list[Path]:
    """The folders on PATH that a model cannot have written to."""
    folders = map(Path, os.environ.get("PATH", os.defpath).split(os.pathsep))
    return [folder for folder in folders if _is_trusted(folder, workspace)]


def readable(workspace: Workspace, more: list[Path], private: Collection[Path]) -> list[Path]:
    """The toolchains and `more`. None lies inside another, or holds anything `private`."""
    programs = search_path(workspace)
    prefixes = [Path(sys.prefix), Path(sys.base_prefix)]
    prefixes += [folder.parent for folder in programs if folder.name == "bin"]
    wanted = [
        *programs,
        *more,
        *_editable_sources(),
        *(prefix / part for prefix in prefixes for part in _PREFIX_PARTS.split()),
        *map(Path, _managers(workspace).values()),
        *(workspace.home / name for name in _IN_HOME.split()),
        *(Path(os.environ[name]) for name in _CERTIFICATES.split() if name in os.environ),
    ]
    wanted += [Path(os.path.realpath(path)) for path in wanted if _is_trusted(path, workspace)]
    found = {path for path in wanted if _is_trusted(path, workspace)} | set(system())
    found = {part for path in found for part in _without(path, [workspace.root, *private])}
    return sorted(path for path in found if found.isdisjoint(path.parents))


def _without(path: Path, private: list[Path]) -> Iterator[Path]:
    """The parts of `path` that hold nothing private, such as an application in /usr/src/app."""
    real = Path(os.path.realpath(path))
    if not any(place.is_relative_to(real) for place in private):
        yield path
    elif real.name in _SHARED and real not in private:
        for inner in path.glob("*"):
            if Path(os.path.realpath(inner)).parent == real:  # a link may lead anywhere
                yield from _without(inner, private)


def _is_trusted(path: Path, workspace: Workspace) -> bool:
    """Whether the path exists, lies outside the workspace, and holds neither that nor home."""
    if not path.is_absolute() or not os.path.exists(path):
        return False
    return not any(
        (place.is_relative_to(workspace.root) and not workspace.is_home_setting(place))
        or workspace.home.is_relative_to(place)
        or workspace.root.is_relative_to(place)
        for place in (Path(os.path.abspath(path)), Path(os.path.realpath(path)))
    )


def _managers(workspace: Workspace) -> dict[str, str]:
    places = {
        name: os.environ.get(name) or (str(workspace.home / usual) if usual else "")
        for name, usual in _MANAGERS.items()
    }
    return {name: place for name, place in places.items() if os.path.isdir(place)}


def environment(workspace: Workspace, home: Path, python: Path, network: bool) -> dict[str, str]:
    """A command's variables. Only listed ones are passed on, as no pattern could spot every key."""
    names = f"{_PASSED} {_CERTIFICATES} {_PROXIES if network else ''}".split()
    # An @ marks a password in a proxy's address.
    passed = {name: os.environ[name] for name in names if "@" not in os.environ.get(name, "@")}
    path = [
        str(_programs(python)),
        os.environ.get("PATH", os.defpath),
        str(Path(sys.executable).parent),
    ]
    return {
        "LANG": "C.UTF-8",
        **passed,
        **_managers(workspace),
        **dict.fromkeys(("HOME", "TMPDIR", "TEMP", "TMP"), str(home)),
        "PATH": os.pathsep.join(path),
        "VIRTUAL_ENV": str(python),
        "PIP_CONFIG_FILE": str(home / ".config/pip/pip.conf"),
        "PYTHONUSERBASE": str(workspace.home / ".local"),
        "PYTHONUNBUFFERED": "1",  # so that a command that is killed still shows what it printed
        "TERM": "dumb",
        "NO_COLOR": "1",
    }


def python_in(folder: Path) -> Path:
    """The commands' virtual environment in `folder`, made if need be.

    It sees the agent's packages after its own. Pip installs only into the environment that runs
    it, so the agent's is never changed. Commands can write in it, so once it is made we never do.
    """
    place = folder / f"python-{short_hash(sys.prefix + sys.version)[:8]}"
    if not (place / "pyvenv.cfg").exists():
        draft = Path(tempfile.mkdtemp(dir=folder))
        try:
            _make(draft, place)
            if not (place / "pyvenv.cfg").exists():  # unless another process has just made it
                shutil.rmtree(place, ignore_errors=True)
                with suppress(OSError):
                    draft.rename(place)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return place


def _programs(environment: Path) -> Path:
    return _part(environment, "scripts")


def _editable_sources() -> list[Path]:
    """The `src` folders of editable packages. A project's top folder would hold its keys too."""
    named = set()
    for site in _sites():
        for file in Path(site).glob("*.pth"):
            with suppress(OSError):
                named.update(os.fsdecode(file.read_bytes()).splitlines())
    folders = [Path(path) for path in sys.path if path in named and Path(path).name == "src"]
    return [path for path in folders if not any(map(is_key_file, path.glob("*")))]


def _sites() -> list[str]:
    return [path for path in sys.path if Path(path).name in ("site-packages", "dist-packages")]


def _part(environment: Path, name: str) -> Path:
    return Path(sysconfig.get_path(name, "venv", {"base": str(environment)}))


def _make(draft: Path, place: Path) -> None:
    import venv

    venv.create(draft, symlinks=os.name != "nt")
    for script in _programs(draft).glob("[Aa]ctivate*"):  # they name the draft's folder
        script.unlink()
    lines = ["import thinkact_sandbox"]
    (_part(draft, "purelib") / "thinkact_sandbox.py").write_text(_START.format(_sites()), "utf-8")
    if not find_spec("pip"):  # uv makes environments without it, but Python carries a copy
        wheels = sysconfig.get_config_var("WHEEL_PKG_DIR") or Path(
            sysconfig.get_path("stdlib"), "ensurepip/_bundled"
        )
        lines += map(str, Path(wheels).glob("pip-*.whl"))
    (_part(draft, "purelib") / "agent.pth").write_text("\n".join(lines), "utf-8")
    pips = ("pip", "pip3", "pip{}.{}".format(*sys.version_info))
    if os.name == "nt":
        for name in pips:
            (_programs(draft) / f"{name}.bat").write_text('@"%~dp0python.exe" -m pip %*')
        return
    starts = _agents_scripts() | dict.fromkeys(pips, ("-m", "pip"))
    for name, arguments in starts.items():
        start = shlex.join([str(_programs(place) / "python"), *arguments])
        if not os.path.lexists(script := _programs(draft) / name):
            script.write_bytes(os.fsencode(f'#!/bin/sh\nexec {start} "$@"\n'))
            script.chmod(0o755)


def _agents_scripts() -> dict[str, tuple[str, ...]]:
    """The agent's scripts, such as pytest. They are wrapped to see what commands install."""
    found: dict[str, tuple[str, ...]] = {}
    if sys.prefix != sys.base_prefix:
        for script in _programs(Path(sys.prefix)).glob("*"):
            if not script.is_symlink() and script.is_file() and os.access(script, os.X_OK):
                with suppress(OSError), script.open("rb") as file:
                    start = file.read(1000)
                    if start.startswith(b"#!") and os.fsencode(script.with_name("python")) in start:
                        found[script.name] = (str(script),)
    return found
