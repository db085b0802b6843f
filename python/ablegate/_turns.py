"""The locks by which a session's callers take turns.

A fork waits for all of them, so that its child finds no session in the middle of a run."""

import os
import threading
import weakref

_locks: "weakref.WeakSet[threading.RLock]" = weakref.WeakSet()
_adding, _forking = threading.RLock(), threading.RLock()
_held: "list[threading.RLock]" = []


def new_lock() -> "threading.RLock":
    lock = threading.RLock()
    with _adding:
        _locks.add(lock)
    return lock


def _hold_all() -> None:
    _forking.acquire()
    with _adding:  # not held while waiting: a run may be making a session
        locks = list(_locks)
    for lock in [*locks, _adding]:
        lock.acquire()
        _held.append(lock)


def _release_all() -> None:
    while _held:
        _held.pop().release()
    _forking.release()


os.register_at_fork(before=_hold_all, after_in_parent=_release_all, after_in_child=_release_all)
