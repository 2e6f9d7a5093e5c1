"""Times Baton beside its baselines, for the tables and charts of docs/performance.md."""

import argparse
import subprocess
import sys
from pathlib import Path

import sweep
import targets
from results import MISSED, save, to_section, to_table
from runner import HERE, Runner, output_of

SECTIONS = {section.__name__: section for section in targets.SECTIONS + sweep.SECTIONS}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, default=HERE.parent / "build" / "bin")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--quick", action="store_true", help="fewer and shorter runs")
    parser.add_argument("--seconds", type=float, help="length of each run (0.5; if quick, 0.2)")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument(
        "--out", type=Path, help="the folder for JSON and charts (docs/performance)"
    )
    return parser.parse_args()


def main() -> int:
    given = parse_arguments()
    seconds = given.seconds or (0.2 if given.quick else 0.5)
    run = Runner(given.programs.resolve(), seconds, given.repeats, given.quick)
    try:
        card = output_of(run.command, "devices", "--json")[0]["name"]
    except subprocess.CalledProcessError:
        sys.exit("the benchmarks need a GPU")
    out = given.out or HERE.parent / ("build/performance" if given.quick else "docs/performance")
    out.mkdir(parents=True, exist_ok=True)
    met = True
    for name in given.only:
        section = to_section(SECTIONS[name](run), card=card, seconds=seconds, repeats=run.repeats)
        save(out / "results.json", name, section)
        print(f"\n## {name}, on an {card}\n", flush=True)
        if section["rows"]:
            table = to_table(section["rows"])
            print(table, flush=True)
            met = met and MISSED not in table
        if section["points"]:
            from charts import draw  # Tables alone need no Matplotlib.

            draw(name, section, out / f"{name}.svg")
            print(f"\n{out / name}.svg", flush=True)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
