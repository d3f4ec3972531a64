"""The job of `dart-exec run`."""

from collections import Counter
from dataclasses import dataclass

from ...execution.executor import Executor
from ...execution.fill_outputs import fill
from ..io.fields import parts_of, with_texts
from ..io.reader import Row, encode
from ..runner.job import Done, Job, Record


@dataclass
class Run(Job):
    replace: bool

    def work(self, executor: Executor, row: Row, earlier: Record | None) -> Done:
        parts = parts_of(row, self.field)
        with executor.session(self.seed) as session:
            filled = fill(session, self.cfg, parts, self.replace)
        record = {
            "cells": [result.status for result in filled.results] + ["capped"] * filled.capped
        }
        if not filled.results:
            return self.done(row, record)
        value = with_texts(row.data[self.field], filled.texts)
        return Done(encode(row.data | {self.field: value}), record)

    def count(self, record: Record, counts: Counter[str]) -> None:
        counts.update(record.get("cells", ()))

    def settings(self) -> Record:
        return super().settings() | {"replace": self.replace}
