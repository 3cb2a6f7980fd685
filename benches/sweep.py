"""Races cnnrs on ordinary networks drawn from a seed, and prints them worst first."""

import argparse
import sys

from arena import OURS, TASKS, Arena, add_race_arguments, entrants
from draws import draw_case
from report import TITLES, Result, machine_peak, marked, measure, preamble, rate, table, times

ENOUGH_OF_PEAK = 0.8


def margin(result: Result) -> float:
    """1 or more when a result meets its target ratio or runs near enough to the peak."""
    return max((result.ratio or 0) / result.target, result.share_of_peak / ENOUGH_OF_PEAK)


def cell(result: Result) -> str:
    """Our rate, its share of the peak and its ratio, in bold if they fall short."""
    text = f"{rate(result.rates[OURS])}, {result.share_of_peak:.0%}"
    if not result.ratio:
        return text
    text += f", {times(result.ratio)} {result.fastest_peer}"
    return marked(text, margin(result) < 1)


def parse_arguments() -> argparse.Namespace:
    """The command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--count", type=int, default=20, help="default: %(default)s")
    parser.add_argument("--only", type=int, nargs="+", help="these networks of the draw, from 1")
    parser.add_argument("--plan", action="store_true", help="print the planned stages and stop")
    add_race_arguments(parser, TASKS, repeats=3, seconds=0.12)
    return parser.parse_args()


def main() -> None:
    """Prints the table at the end, and each row to standard error on the way."""
    options = parse_arguments()
    numbers = options.only or range(1, options.count + 1)
    cases = [draw_case(options.seed, number) for number in numbers]
    if options.plan:
        for case in cases:
            for task in options.tasks:
                stages = case.build().stages(case.images_per_unit(task), training=task == "train")
                print(f"{case.name}, {task}: {case.shorthand}", *stages, sep="\n  ")
        return

    peak, rows = machine_peak(), []
    names = entrants(options.peers, compilers=False)
    with Arena(names, options.repeats, options.seconds) as arena:
        for case in cases:
            results = [measure(arena, case, task, peak) for task in options.tasks]
            row = [case.name, case.shorthand, *map(cell, results)]
            rows.append((min(map(margin, results)), row))
            print(*row, sep=" | ", file=sys.stderr)
        print(f"Seed {options.seed}. {preamble(arena, peak)}")
    print("A cell has our rate, its share of the peak, and its ratio to the fastest peer.\n")
    header = ["No.", "Network", *(TITLES[task] for task in options.tasks)]
    print(table(header, [row for _, row in sorted(rows)]))
    if names != [OURS]:
        passed = sum(worst >= 1 for worst, _ in rows)
        targets = ", ".join(f"{result.target:g}×" for result in results)
        print(f"{passed} of {len(rows)} reach {targets} or {ENOUGH_OF_PEAK:.0%} of the peak.")


if __name__ == "__main__":
    main()
