"""Run the benchmarks, print their tables, and save the records as JSON with plots."""

import argparse
import json
from pathlib import Path

from benchmarks.timing import in_child

# Each suite, and the cores that it and its rivals get on a CPU.
SUITES = {
    "sampler": 1,
    "errors": 1,
    "uses": 1,
    "expectations": 1,
    "accuracy": None,
    "scaling": None,
    "assessment": 1,
    "features": 2,
    "sizes": 2,
    "targets": 2,
}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SUITES, help="default: all; sampler if quick")
    parser.add_argument("--quick", action="store_true", help="a few cases of each")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the sizes")
    parser.add_argument("--out", type=Path, default=Path("results/benchmarks"))
    options = parser.parse_args(arguments)
    options.out.mkdir(parents=True, exist_ok=True)
    machine = in_child("report.machine")
    print(machine, flush=True)
    for suite in options.only or (["sampler"] if options.quick else SUITES):
        print(f"\n# {suite}", flush=True)
        cores = SUITES[suite] if machine["platform"] == "cpu" else None
        records = in_child(f"{suite}.run", cores=cores, quick=options.quick, scale=options.scale)
        text = json.dumps({"machine": machine, "records": records}, indent=1)
        (options.out / f"{suite}.json").write_text(text)
        in_child("report.show", suite=suite, records=records, out=options.out)


if __name__ == "__main__":
    main()
