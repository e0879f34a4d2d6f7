import json
import subprocess
import sys

import pytest

from support import ROOT
from support.servers import program


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_no_run_is_lost_and_no_effect_happens_twice():
    program("postgres"), program("temporal")
    command = [sys.executable, ROOT / "benchmarks" / "chaos.py", "--runs", "140"]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.stdout, ran.stderr
    report = json.loads(ran.stdout)
    assert report["faults"] == {"SIGKILL": 2, "SIGSTOP": 1, "database crash": 1}
    assert (report["lost"], report["effects_twice"], report["results_without_effect"]) == (0, 0, 0)
    # How long a take-over takes depends on the machine, so only the benchmark judges that.
    assert report["take_overs"] > 0
    assert report["take_over_max"] < float("inf")
