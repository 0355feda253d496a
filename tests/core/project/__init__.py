"""A project that the server's tests share."""

import json
from pathlib import Path

GRAPHS = Path(__file__).with_name("graphs.py")
NAMES = """counter echo fails two_questions five budget bound nested endless secret identity meddler parcel
narrow parallel fan"""


def write_config(folder, **more):
    config = Path(folder) / "stepwell.json"
    config.write_text(json.dumps({"graphs": {name: f"{GRAPHS}:{name}" for name in NAMES.split()}, **more}))
    return config
