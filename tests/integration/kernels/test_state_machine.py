"""Any order of runs, timeouts, cancellations, crashes, steps and forks agrees with a model."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from properties import seeded
from support import SPIN, cell, linux_only, printed

from dart_exec import Session

pytestmark = linux_only

picks = st.integers(0, 9)
# One can be replayed from the log, one needs a snapshot, and one a library.
DRAWS = ["len(seen)", "__import__('os').urandom(3).hex()", "str(__import__('sympy').S(7))"]


@dataclass
class Model:
    session: Session
    seen: list = field(default_factory=list)
    text: str = ""


def test_sessions_agree_with_a_model(default):
    class Sessions(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.models = [Model(default.session())]
            self.models[0].session.run("seen = []")

        def pick(self, number):
            return self.models[number % len(self.models)]

        @rule(number=picks, draw=st.sampled_from(DRAWS), fails=st.booleans())
        def run(self, number, draw, fails):
            model = self.pick(number)
            result = model.session.run(
                f"seen.append({draw}); print(seen[-1]); 1 / {int(not fails)}"
            )
            assert result.status == ("error" if fails else "ok")
            model.seen.append(result.stdout.split()[0])

        @rule(number=picks)
        def step(self, number):
            model = self.pick(number)
            model.text += cell("seen.append('step'); len(seen)")
            model.seen.append("step")
            model.text += (block := model.session.step(model.text))
            assert block == f"```output\n{len(model.seen)}\n```\n"

        @rule(number=picks, code=st.sampled_from([SPIN, "import os; os.abort()"]))
        def stop(self, number, code):
            result = self.pick(number).session.run(f"seen.append('lost')\n{code}", 0.03)
            assert result.recovery == "rolled_back"

        @rule(number=picks, delay=st.sampled_from([0, 0.001, 0.003, 0.02]))
        def cancel(self, number, delay):
            call = self.pick(number).session.arun(f"seen.append('lost')\n{SPIN}", 60)
            with suppress(TimeoutError):
                asyncio.run(asyncio.wait_for(call, delay or 1e-9))

        @rule(number=picks)
        def fork(self, number):
            model = self.pick(number)
            self.models.append(Model(model.session.fork(), model.seen.copy(), model.text))

        @rule(number=picks)
        def close(self, number):
            if len(self.models) > 1:
                self.models.pop(number % len(self.models)).session.close()

        @invariant()
        def variables_agree(self):
            for model in self.models:
                assert printed(model.session, "print(*seen)").split() == model.seen

        def teardown(self):
            for model in self.models:
                model.session.close()

    options = settings(seeded, max_examples=8, stateful_step_count=20)
    run_state_machine_as_test(Sessions, settings=options)
