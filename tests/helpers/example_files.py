"""The files that the commands in the manual read."""

import pyarrow.parquet
from support import cell, output, write_rows


def write_example_files(folder):
    rows = [{"problem": "2 + 2?", "text": cell("2 + 2") + output("4")}]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), folder / "data.parquet")
    for name in ("data.jsonl", "problems.jsonl"):
        write_rows(folder / name, rows)
    write_rows(folder / "responses.jsonl", [{"problem": "2 + 2?", "response": "4", "answer": 4}])
    program = {"question": "Print 1.", "inputs": [""], "outputs": ["1"], "response": "print(1)"}
    write_rows(folder / "programming.jsonl", [program])
    (folder / "task.py").write_text("def score(session, row, rollout): return 1")
    (folder / "solution.md").write_text(rows[0]["text"])
