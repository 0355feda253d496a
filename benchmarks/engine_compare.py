"""Runs an engine benchmark on LangGraph and on stepwell, and prints how many times faster stepwell is.

python engine_compare.py [engine_bench.py | engine_shapes.py] [--only TEXT] [--seconds S]
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path


def results(script, package, options):
    command = [sys.executable, str(Path(__file__).with_name(script)), package, "--json", *options]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)["results"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("script", nargs="?", default="engine_bench.py", choices=["engine_bench.py", "engine_shapes.py"])
    parser.add_argument("--only", default="")
    parser.add_argument("--seconds", default="0.25")
    args = parser.parse_args()
    options = ["--only", args.only, "--seconds", args.seconds]
    theirs, ours = (results(args.script, package, options) for package in ("langgraph", "stepwell"))
    print(f"{'wall us per':38}{'LangGraph':>12}{'stepwell':>12}{'ratio':>8}{'CPU ratio':>11}")
    ratios = {"wall": {}, "CPU": {}}
    for name, row in ours.items():
        wall, cpu = (theirs[name][key] / row[key] for key in ("wall_ms", "cpu_ms"))
        times = f"{theirs[name]['wall_us_per_op']:12.1f}{row['wall_us_per_op']:12.1f}"
        print(f"{name:30}{row['unit']:8}{times}{wall:8.1f}{cpu:11.1f}")
        if name != "cold_import":
            ratios["wall"][name], ratios["CPU"][name] = wall, cpu
    for clock, by_name in ratios.items():
        if by_name:
            mean, lowest = statistics.geometric_mean(by_name.values()), min(by_name, key=by_name.get)
            print(f"By {clock} time: geometric mean {mean:.1f}; lowest {by_name[lowest]:.1f}, {lowest}")


if __name__ == "__main__":
    main()
