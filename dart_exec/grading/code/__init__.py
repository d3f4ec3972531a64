"""Grades programs by their tests. The half that runs in the sandbox is `guest.judging`."""
