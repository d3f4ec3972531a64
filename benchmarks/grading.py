"""Holds `Grader`, and plain math-verify, against the cases in a clone of Math-Verify."""

import argparse
import ast
import logging
from contextlib import suppress
from pathlib import Path

from math_verify import parse, verify

from dart_exec import Grader


def cases(clone):
    """The reference, the response and the right verdict, from each test that has just those."""
    for file in sorted(clone.glob("tests/*.py")):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            is_table = isinstance(node, ast.Call) and "parametrize" in ast.unparse(node.func)
            if is_table and ast.literal_eval(node.args[0]).replace(" ", "") == "gold,pred,expected":
                for case in node.args[1].elts:
                    with suppress(ValueError):  # A case that is computed.
                        yield ast.literal_eval(case)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path)
    parser.add_argument("--show", action="store_true", help="list our misses")
    args = parser.parse_args()
    logging.disable()
    table = list(cases(args.clone))
    with Grader() as grader:
        judges = {
            "math-verify": lambda response, gold: verify(parse(gold), parse(response)),
            "dart_exec": grader.is_correct,
        }
        for name, judge in judges.items():
            misses = [case for case in table if judge(case[1], case[0]) != bool(case[2])]
            rejects = sum(bool(expected) for _, _, expected in misses)
            print(
                f"{name}: {len(table) - len(misses)} of {len(table)};"
                f" {len(misses) - rejects} false accepts, {rejects} false rejects"
            )
    if args.show:
        print(*misses, sep="\n")


if __name__ == "__main__":
    main()
