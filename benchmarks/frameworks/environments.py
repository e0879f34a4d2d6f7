"""An environment of its own for each contender, under the temp folder."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
HOME = Path(tempfile.gettempdir(), "thinkact-benchmark")
UV = [sys.executable, "-m", "uv", "--quiet"]
# name: (packages, further packages for SQLite; None if it has no SQLite store)
CONTENDERS = {
    "thinkact": ([str(HERE.parents[1])], []),
    "bare_loop": (["aiohttp==3.14.5"], None),
    "agno": (["agno[openai]==3.1.10"], ["agno[sqlite]==3.1.10"]),
    "langchain": (
        ["langchain==1.7.1", "langchain-openai==1.8.11"],
        ["langgraph-checkpoint-sqlite==3.1.2"],
    ),
    "openai_agents": (["openai-agents==0.28.0"], []),
    "pydantic_ai": (["pydantic-ai-slim[openai]==2.81.0"], ["pydantic-ai-harness==0.81.0"]),
    "smolagents": (["smolagents[openai]==1.26.0"], None),
}
# What several of them depend on, and spend most of their time in.
PINNED = ["aiohttp==3.14.5", "langgraph==1.3.6", "openai==3.76.1", "pydantic==2.14.4"]
# The whole environment of a driver: it inherits no key, proxy or tracing setting.
ENVIRONMENT = {
    "HOME": str(HOME),
    "LANG": "C.UTF-8",
    "AGNO_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


def python(name):
    return HOME / name / "bin" / "python"


def install(name):
    """Returns the size without SQLite add-ons. The peers are pinned, so they are kept."""
    packages, more = CONTENDERS[name]
    stamp = HOME / name / "installed.json"
    known = json.loads(stamp.read_text()) if stamp.exists() else {}
    if name == "thinkact" or known.get("packages") != [packages, more, PINNED]:
        subprocess.run(
            [*UV, "venv", "--clear", "--python", sys.executable, HOME / name], check=True
        )
        (pins := HOME / "pins.txt").write_text("\n".join(PINNED))
        add = [*UV, "pip", "install", "--compile-bytecode", "-c", pins, "--python", python(name)]
        subprocess.run([*add, "--refresh-package", "thinkact", *packages], check=True)
        files = (HOME / name / "lib").rglob("*")
        size = sum(
            file.stat().st_size for file in files if file.is_file() and file.suffix != ".pyc"
        )
        if more:
            subprocess.run(add + more, check=True)
        known = {"packages": [packages, more, PINNED], "size": size}
        stamp.write_text(json.dumps(known))
    return {"size": known["size"]}
