"""Points most generated requests at records that exist, so that they get past the first 404."""

import json
import random
from pathlib import Path

import schemathesis

KNOWN = json.loads(Path("known.json").read_text())
chance = random.Random(1)


@schemathesis.hook
def before_call(context, case, kwargs):
    body = case.body if isinstance(case.body, dict) else {}
    index = chance.randrange(len(KNOWN["run_id"]))
    deletes = case.method.upper() == "DELETE"
    for fields in (case.path_parameters or {}, body):
        for name in fields.keys() & KNOWN.keys():
            if chance.random() < 0.8 and not (deletes and name == "thread_id" and index):
                fields[name] = KNOWN[name][index % len(KNOWN[name])]
    # A client that waits for a delayed run waits that long.
    if isinstance(body.get("after_seconds"), int | float) and body["after_seconds"] > 0:
        body["after_seconds"] = 0.01
