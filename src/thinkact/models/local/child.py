"""The program that runs llama.cpp's server. `server.py` starts it, and it imports none of thinkact.

It reads its settings as a line of JSON, answers with another, and serves until its input closes.
"""

from __future__ import annotations

import ctypes
import json
import os
import signal
import sys
from typing import Any

PR_SET_PDEATHSIG = 1


def main() -> None:
    if sys.platform == "linux":
        # Have the kernel end us with the thread that started us, even in the middle of loading.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    settings = json.loads(sys.stdin.readline())
    if os.getppid() != settings["parent"]:
        return
    os.umask(0o077)  # for the prompts that llama.cpp saves
    answer = open(os.dup(1), "w", encoding="ascii")  # noqa: SIM115
    os.dup2(2, 1)  # so that nothing a library prints is taken for the answer
    try:
        _server, report = load(settings)
    except Exception as error:
        report = {"error": str(error), "unloadable": isinstance(error, RuntimeError)}
    # llama.cpp's own handlers would stop the server and leave the process running.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    try:
        print(json.dumps(report | {"pid": os.getpid()}), file=answer, flush=True)
        sys.stdin.read()
    finally:
        os._exit(0)  # an orderly stop would wait for the requests that are open


def load(settings: dict[str, Any]) -> tuple[object, dict[str, Any]]:
    """Start the server, which runs for as long as it is referred to, and describe it."""
    sys.path.append(settings["packages"])
    import xllamacpp  # type: ignore[import-untyped]

    params = xllamacpp.CommonParams()
    params.model.path = settings["path"]
    params.hostnames, params.port, params.api_keys = ["127.0.0.1"], 0, [settings["key"]]
    params.ui = params.endpoint_slots = params.warmup = False
    params.verbosity = -1
    params.n_ctx, params.n_parallel = settings["window"], 1
    params.cache_ram_mib = 1024  # for the prefixes of conversations that take turns
    params.slot_save_path = settings["prompts"]
    params.chat_template = settings["template"]
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = settings["threads"]
    devices = xllamacpp.get_device_info()
    cpu = xllamacpp.ggml_backend_dev_type.GGML_BACKEND_DEVICE_TYPE_CPU
    if on_cpu := all(device["type"] == cpu for device in devices):
        params.n_batch = params.n_ubatch = 64  # small, as a cancelled request finishes its batch
        params.fit_params = False
        # The weights are rearranged for the CPU, so a mapping would hold them twice.
        params.load_mode = xllamacpp.llama_load_mode.LLAMA_LOAD_MODE_NONE
    server = xllamacpp.Server(params)
    engine = [xllamacpp.__version__, *(device["name"] for device in devices)]
    return server, {"address": server.listening_address, "engine": engine, "on_cpu": on_cpu}


if __name__ == "__main__":
    main()
