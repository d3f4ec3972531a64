"""A beam search over sessions: each step forks the best nodes, and tries one cell in each fork.

Here a fixed list stands in for a model's proposals, and the aim is to reach 100.
"""

import asyncio

from dart_exec import Executor, Session

START = "value, how = 3, '3'"
STEPS = ["+ 7", "* 4", "** 2", "- 1", "// 0"]
GOAL, WIDTH, DEPTH = 100, 3, 4


async def expand(parent: Session, step: str) -> tuple[float, Session]:
    branch = await parent.afork()
    result = await branch.arun(f"value = value {step}; how = f'({{how}} {step})'; value")
    return abs(int(result.stdout) - GOAL) if result.status == "ok" else float("inf"), branch


async def search(executor: Executor) -> str:
    beam = [executor.session()]
    await beam[0].arun(START)
    for _ in range(DEPTH):
        nodes = await asyncio.gather(*(expand(node, step) for node in beam for step in STEPS))
        nodes.sort(key=lambda node: node[0])
        for session in [*beam, *(session for _, session in nodes[WIDTH:])]:
            await session.aclose()  # A branch outlives its parent.
        beam = [session for _, session in nodes[:WIDTH]]
        if nodes[0][0] == 0:
            break
    return (await beam[0].arun("print(how, '=', value, end='')")).stdout


if __name__ == "__main__":
    with Executor() as executor:
        print(asyncio.run(search(executor)))
