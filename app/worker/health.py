"""Whether a worker should be restarted, and whether it is doing its job. Each check lists what is wrong."""

import time

from ...agents.runtime.figures import Figures


def not_live(figures: Figures, stall_seconds: float) -> list[str]:
    """A task that restores, works or has nothing to do is live. One that has work and gets nowhere is not."""
    since = {name: task.progressed for name, task in figures.tasks.items()}
    if figures.unassigned_since is not None:
        since = {"joining the group": figures.unassigned_since}
    stalled = {name: time.monotonic() - moment for name, moment in since.items()}
    return [f"{name}: no progress for {waited:.0f} s" for name, waited in stalled.items() if waited > stall_seconds]


def not_ready(figures: Figures, stall_seconds: float) -> list[str]:
    if figures.unassigned_since is not None:
        return ["waiting for an assignment"]
    found = [f"{name}: {task.trouble}" for name, task in figures.tasks.items() if task.trouble]
    if figures.rejecting:
        found.append(f"nearly everything is rejected, most recently: {figures.last_reject}")
    return found + not_live(figures, stall_seconds)
