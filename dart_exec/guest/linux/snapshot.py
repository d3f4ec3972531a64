"""A snapshot: a sleeping fork of a kernel, which forks a new kernel whenever it is asked to."""

import _signal
import gc
import os
import random
import socket
import sys
from typing import NamedTuple

from .. import wire
from . import libc, relocate

_ALL_SIGNALS = _signal.valid_signals()


class Place(NamedTuple):
    """What ties a kernel to its session. `outputs` are stdout's descriptors, and stderr's."""

    channel: socket.socket
    lifeline: int
    outputs: tuple[tuple[int, ...], tuple[int, ...]]
    scratch: str


def take(place: Place, descriptors: list[int], fds: list[int], facts: wire.Message) -> str | None:
    """Leave a snapshot, whose channel and lifeline are `fds`, and which says `facts` of itself.

    Returns None in the kernel. In each kernel that is made from it, it returns that one's folder.
    """
    ours = {0, place.channel.fileno(), place.lifeline, *place.outputs[0], *place.outputs[1], *fds}
    files = relocate.describe(fd for fd in descriptors if fd not in ours)
    # No handler or finalizer of a cell's may run in the snapshot.
    mask, collects = _signal.pthread_sigmask(_signal.SIG_BLOCK, _ALL_SIGNALS), gc.isenabled()
    gc.disable()
    try:
        if not _fork_twice(place.channel, fds):
            return None
        try:
            return _sleep(place, files, fds, facts)
        except BaseException as error:
            wire.send(place.channel, {"fault": repr(error)})
            raise
    finally:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
        if collects:
            gc.enable()


def _sleep(place: Place, files: relocate.OpenFiles, fds: list[int], facts: wire.Message) -> str:
    nowhere = os.open(os.devnull, os.O_WRONLY)
    _plug_in(place, *[*fds, nowhere, os.dup(nowhere)])
    facts["has_nameless_files"] = any(file.path is None for file in files.files)
    wire.send(place.channel, facts | {"pid": os.getpid()})
    while True:
        request, fds = wire.receive(place.channel)
        if _fork_twice(place.channel, fds):
            _plug_in(place, *fds)
            scratch: str = request["scratch"]
            relocate.restore(files, place.scratch, scratch)
            wire.send(place.channel, {"pid": os.getpid()})
            return scratch


def _plug_in(place: Place, channel: int, lifeline: int, stdout: int, stderr: int) -> None:
    """Put new ends in the place of the old, under the same numbers."""
    targets = [place.channel.fileno()], [place.lifeline], *place.outputs
    for fd, numbers in zip((channel, lifeline, stdout, stderr), targets, strict=True):
        for number in numbers:
            os.dup2(fd, number, inheritable=number in (1, 2, place.lifeline))
        os.close(fd)


def _fork_twice(channel: socket.socket, fds: list[int]) -> bool:
    """True in the fork. It is the supervisor's child, or a cell's `os.wait()` would block on it."""
    fault = None
    try:
        if not (middle := _fork()):
            try:
                if not libc.call("fork"):
                    return True
            except OSError:
                pass
            os._exit(0)
        os.waitpid(middle, 0)
    except ChildProcessError:  # A cell has had SIGCHLD ignored.
        pass
    except OSError as error:
        fault = str(error)
    answer(channel, fds, fault)
    return False


def answer(channel: socket.socket, fds: list[int], fault: str | None) -> None:
    """End a request for a fork. `fault` says why there is none."""
    for fd in fds:
        os.close(fd)
    wire.send(channel, {"fault": fault} if fault else {})


def _fork() -> int:
    # With one thread, Python's handlers are skipped. That is right for a process that is to go on
    # unchanged: no lock is held, and `random` keeps its state.
    if len(sys._current_frames()) == 1:
        return libc.call("fork")
    state = random.getstate()
    if not (pid := os.fork()):
        random.setstate(state)
    return pid
