import json
import shutil
import subprocess

from support import require
from thinkact.serve.app import PAGE


def test_a_browser_with_no_raw_json_keeps_a_long_id_exact():
    require(shutil.which("node"), "needs node")
    sent = {"id": 2**63 + 1, "text": f'a":{2**63}', "small": [7, 0.1234567890123456]}
    script = (PAGE / "js/json.js").read_text() + "delete JSON.rawJSON;"
    script += f"console.log(pretty(parse({json.dumps(json.dumps(sent))})))"
    printed = subprocess.check_output(["node", "--input-type=module", "-e", script])
    assert json.loads(printed) == sent | {"id": str(2**63 + 1)}
