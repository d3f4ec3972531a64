from fractions import Fraction

from dart_exec import Executor

executor = Executor()

with executor.session() as session:
    session.set(prices={"tea": Fraction(7, 2), "cake": Fraction(5)})
    result = session.evaluate("print('adding'); sum(prices.values())")
    assert (result.value, result.stdout) == (Fraction(17, 2), "adding\n")

with executor.session() as session:
    assert session.evaluate("from collections import Counter; Counter('aab')").value == {"a": 2, "b": 1}
    assert session.evaluate("[1, range(3)]").no_value.text == "[1, range(0, 3)]"
    assert session.evaluate("1 / 0").value is None  # Test `status` to tell this from a real None.

with executor.session() as session:
    session.write("in/words.txt", "b a")
    session.run("open('out.txt', 'w').write(min(open('in/words.txt').read().split()))")
    assert session.read("out.txt") == b"a"

with executor.session(
    variables={"factor": 10},
    files={"numbers.txt": "1 2 3"},
    preamble="numbers = [factor * int(n) for n in open('numbers.txt').read().split()]",
) as session:
    assert session.step("```python\nnumbers.pop()\n```\n") == "```output\n30\n```\n"
    # This text does not continue the first, so the session starts afresh.
    assert session.step("```python\nlen(numbers)\n```\n") == "```output\n3\n```\n"

def population(city: str) -> int:
    """How many people live there."""
    return {"Atlantis": 1200, "Lyonesse": 300}[city]


with executor.session(functions={"population": population}) as session:
    assert session.evaluate("population('Atlantis') // population('Lyonesse')").value == 4
    assert "population(city: str) -> int" in session.run("help(population)").stdout
    assert session.run("population('Oz')").error == "KeyError: 'Oz'"

    session.functions["shout"] = str.upper  # The dict is read at each cell.
    assert session.evaluate("shout('hi')").value == "HI"

import asyncio


async def ask(code: str) -> object:
    async with executor.session() as inner:
        return (await inner.aevaluate(code)).value


async def main() -> object:
    async with executor.session(functions={"ask": ask}) as session:
        return (await session.aevaluate("ask('6 * 7') + 1")).value


assert asyncio.run(main()) == 43

from dart_exec import Finish


def submit(answer: object) -> None:
    raise Finish(answer)


with executor.session(functions={"submit": submit}) as session:
    result = session.run("n = 42\ntry: submit(n)\nexcept Exception: pass\nn = 0")
    assert (result.status, result.finished, result.value) == ("ok", True, 42)
    assert session.evaluate("n").value == 42

executor.close()
