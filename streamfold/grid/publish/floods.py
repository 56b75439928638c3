"""Noticing bursts of copies. They do not move the clusters, but people want to know of them."""

import numpy as np

from streamfold.grid.snapshot import State

_LEAST_COPIES = 20
# A burst is this many times the usual copies per distinct tuple within a slide, or this much more than the usual share
# of arrivals that the window already holds. The second catches a replay, which repeats each tuple only once.
_TIMES = 1.4
_MORE = 0.3


class Floods:
    """Usual means the recent peak, so a stream that always repeats itself raises one flood and no more."""

    def __init__(self, turnover: int, timed: bool) -> None:
        self._turnover, self._timed = turnover, timed
        #: The arrivals of the longest slide so far.
        self.longest = 0
        self.ratio, self.share = 1.0, 0.0
        self.rising = False
        self.slides = 0

    def state(self) -> State:
        return {
            "longest": self.longest,
            "ratio": self.ratio,
            "share": self.share,
            "rising": self.rising,
            "slides": self.slides,
        }

    def load(self, state: State) -> None:
        self.ratio, self.share, self.rising = state["ratio"], state["share"], state["rising"]
        self.slides, self.longest = state["slides"], state["longest"]

    def begins(self, slots: np.ndarray, new: int) -> bool:
        """Whether a flood begins with the slide whose arrivals went to `slots`, `new` of them unseen."""
        if not self._timed and len(slots) > self.longest:
            # The same stream repeats itself more within a longer slide.
            self.ratio = 1 + (self.ratio - 1) * len(slots) / max(self.longest, 1)
            self.longest = len(slots)
        copies = len(slots) - new
        ratio, share = 1.0, 0.0
        if copies >= _LEAST_COPIES:
            seen = np.zeros(slots.max() + 1, bool)
            seen[slots] = True
            ratio, share = len(slots) / np.count_nonzero(seen), copies / len(slots)
        # While the window fills, more and more arrivals are in it already, whatever the stream does.
        rising = ratio >= _TIMES * self.ratio or (share >= self.share + _MORE and self.slides >= self._turnover)
        begins, self.rising = rising and not self.rising, rising
        fading = 1 - min(2 / self._turnover, 0.2)
        self.ratio, self.share = max(ratio, self.ratio**fading), max(share, self.share * fading)
        self.slides += 1
        return bool(begins)


def most_repeated(slots: np.ndarray) -> np.ndarray:
    """The few of `slots` that are named most often, most first."""
    repeated, counts = np.unique(slots, return_counts=True)
    order = np.argsort(-counts, kind="stable")[:3]
    return repeated[order[4 * counts[order] >= counts.max()]]
