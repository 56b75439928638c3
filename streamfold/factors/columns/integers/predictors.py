"""Chooses a series' predictor: none, the last tuple with the same key, a regression on other series, or both."""

from dataclasses import dataclass

import msgspec
import numpy as np

from streamfold.factors.columns.integers import chains
from streamfold.factors.columns.integers.estimates import centred_bits, drift_bits, key_bits, lag_gains
from streamfold.factors.columns.integers.fitting import fit
from streamfold.factors.columns.integers.prediction import (
    DIRECT,
    UNKEYED,
    add_regression,
    earlier_tuples,
    lagged_tuples,
)
from streamfold.factors.columns.integers.sampling import SAMPLE, Sampled, sample_rows
from streamfold.factors.columns.integers.series import DIFFERENCE, MATCH, MOST_TERMS, Coded

_MOST_KEYS, _LONGEST_LAG = 16, 128
#: The places of the series that make a key; or a lag, for sources that take turns.
Key = tuple[int, ...] | int


@dataclass
class Choice:
    #: What the sample costs, with the charge for the chain.
    bits: float
    coded: Coded
    key: Key
    #: The values, less the regression.
    values: np.ndarray
    chain: int


class Predictors:
    """For a group of series, known by their places. Each may use those that are `done`, in the `order`."""

    def __init__(self, members: list[Sampled], lent: int, related: bool) -> None:
        """The first `lent` members are coded already. Unless they are `related`, each is on its own."""
        self._members, self._related, self._size = members, related, len(members[0].values)
        self._rows = sample_rows(self._size)[:SAMPLE]
        #: For the series that is being planned.
        self._charges = chains.charges(0, self._size)
        self._price, self._naming = chains.PRICE * len(self._rows), chains.NAMING * len(self._rows) / self._size
        self._links: dict[Key, np.ndarray] = {(): UNKEYED}
        self._pools: dict[Key | None, tuple[np.ndarray, np.ndarray]] = {}
        self._key_places = self._likely_keys(lent) if related else []
        self._keys: list[Key] = [(), *((place,) for place in self._key_places), *self._likely_lag()]
        self._earlier = np.array([self._earlier_rows(key) for key in self._keys])
        self._key_bits = [self._bits(member, member.values, self._earlier) for member in members]
        self.order = self._ordered(lent) if related else list(range(len(members)))
        #: With the series itself, in the order of coding; and for each key.
        self._chains = np.full(len(members), chains.UNUSABLE)
        self._key_chains = np.array([chains.UNUSABLE if key and isinstance(key, tuple) else 0 for key in self._keys])

    def done(self, rank: int, chain: int) -> None:
        self._chains[rank] = chain
        if (key := (self.order[rank],)) in self._keys:
            self._key_chains[self._keys.index(key)] = chain

    def link(self, key: Key) -> np.ndarray:
        if key not in self._links and isinstance(key, int):
            self._links[key] = lagged_tuples(key, self._size)
        elif key not in self._links and isinstance(key, tuple):
            self._links[key] = earlier_tuples([self._members[place].values for place in key])
        return self._links[key]

    def choose(self, rank: int) -> Choice:
        member, bits = self._members[self.order[rank]], self._key_bits[self.order[rank]]
        keys, key_chains = self._keys, self._key_chains
        self._charges = len(self._rows) * chains.charges(min(member.plain_bits, *bits[0]) / len(self._rows), self._size)
        if pair := self._pair(bits):
            keys = [*keys, tuple(sorted(self._key_places[column - 1] for column in pair))]
            key_chains = np.append(key_chains, key_chains[pair[0]] | key_chains[pair[1]])
            bits = np.concatenate([bits, self._bits(member, member.values, self._earlier_rows(keys[-1])[None])])
        plain = Choice(member.plain_bits, Coded(), (), member.values, 0)
        best = min(plain, self._keyed(plain, MATCH, keys, key_chains, bits[:, 0]), key=_cost)
        changed = self._keyed(plain, DIFFERENCE, keys, key_chains, bits[:, 1])
        if self._related and rank and not member.category and min(best.bits, changed.bits) > 8 * self._price:
            for key, chain in (None, 0), (changed.key, changed.chain):
                if fitted := self._fit(rank, member, key, chain):
                    bits = self._bits(member, fitted.values, self._earlier)[:, 1]
                    best = min(best, fitted, key=_cost)
                    changed = min(changed, self._keyed(fitted, DIFFERENCE, keys, self._key_chains, bits), key=_cost)
        if self._size >= 16 and 4 * self._price < changed.bits < best.bits + len(self._rows):
            bits = drift_bits(changed.values, self._rows[member.present], self.link(changed.key))
            bits[1:] += 2 * self._price
            changed.coded.mode += int(bits.argmin())
            changed.bits += bits.min() - bits[0]
        return min(best, changed, key=_cost)

    def _earlier_rows(self, key: Key) -> np.ndarray:
        """The tuple that each sampled one is compared with."""
        before = np.maximum(self._rows - 1, 0)
        linked = self.link(key).take(self._rows) if key else before
        return np.where(linked < 0, before, linked)

    def _bits(self, member: Sampled, values: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        bits = np.empty((len(earlier), 2))
        key_bits(values, self._rows, member.plain, earlier, bits)
        return bits

    def _likely_keys(self, lent: int) -> list[int]:
        """Series whose values recur: categories first, then those that say most."""
        most, found = len(self._rows) * (np.log2(self._size) - 1), []
        for place, member in enumerate(self._members):
            if member.plain_bits > self._price and (member.plain_bits < most or _recurs(member.wide_sample)):
                found.append((place >= lent, not member.category, -member.plain_bits, place))
        return [place for *_, place in sorted(found)[:_MOST_KEYS]]

    def _likely_lag(self) -> list[int]:
        gains = np.zeros(min(_LONGEST_LAG, self._size // 4) + 1)
        for member in self._members if self._size >= 32 else ():
            lag_gains(member.values, self._rows, gains)
        return [int(np.argmax(gains >= 0.9 * gains.max()))] if gains.max() > 0.5 else []

    def _ordered(self, lent: int) -> list[int]:
        """Next comes the series that helps the rest most as a key, less what it loses by not waiting for them."""
        count, costs = len(self._members), np.min(self._key_bits, axis=2)
        alone = np.minimum(costs[:, 0], [member.plain_bits for member in self._members])
        gains, keys = np.zeros((count, count)), self._key_places
        gains[keys] = np.maximum(alone - costs.T[1 : 1 + len(keys)] - self._price, 0)
        np.fill_diagonal(gains, 0)
        order, barred = [], np.zeros(count)
        for rank in range(count):
            order.append(place := rank if rank < lent else int((gains.sum(1) - gains.max(0) + barred).argmax()))
            np.maximum(gains - gains[place], 0, out=gains)
            gains[:, place], barred[place] = 0, -np.inf
        return order

    def _pair(self, bits: np.ndarray) -> tuple[int, int] | None:
        """The two best keys, if together they have few enough values."""
        if len(self._key_places) < 2:
            return None
        costs = (bits.min(axis=1) + self._charges[np.bitwise_count(self._key_chains)])[1 : 1 + len(self._key_places)]
        first, second = np.argsort(costs, kind="stable")[:2].tolist()
        if not len(self._rows) < costs[first] <= costs[second] < np.inf:
            return None
        samples = (self._members[self._key_places[column]].sample for column in (first, second))
        one, other = (int(sample.max()) - int(sample.min()) + 1 for sample in samples)
        return (first + 1, second + 1) if one * other < DIRECT * self._size else None

    def _keyed(self, base: Choice, mode: int, keys: list[Key], key_chains: np.ndarray, bits: np.ndarray) -> Choice:
        """`base` with the best of the keys, which cost these `bits`."""
        costs = bits + self._charges[np.bitwise_count(key_chains | base.chain)]
        costs[1:] += self._naming
        best = int(costs.argmin())
        key, coded = keys[best], msgspec.structs.replace(base.coded, mode=mode)
        if isinstance(key, int):
            coded.lag = key
        else:
            coded.key = tuple(self._members[place].number for place in key)
        cost = costs[best] + self._naming * (len(coded.terms) + 0.5)
        return Choice(cost, coded, key, base.values, base.chain | int(key_chains[best]))

    def _pool(self, key: Key | None) -> tuple[np.ndarray, np.ndarray]:
        """The sampled values in the order of coding, or their changes by `key`, about their means; and their norms."""
        if key not in self._pools:
            members = [self._members[place] for place in self.order]
            earlier = self._rows[:1] if key is None else self._earlier_rows(key)
            changes = np.array([m.sample for m in members]) - np.array([m.values.take(earlier) for m in members])
            pool = changes * np.array([[float(not member.category)] for member in members])
            pool -= pool.mean(axis=1, keepdims=True)
            self._pools[key] = pool, np.einsum("ij,ij->i", pool, pool)
        return self._pools[key]

    def _fit(self, rank: int, member: Sampled, key: Key | None, chain: int) -> Choice | None:
        """A regression in integers, fitted to the values or to their changes by `key`, whose chain is `chain`."""
        (pool, norms), chosen = self._pool(key), np.empty(MOST_TERMS, np.int64)
        limits = self._chains, chain, chains.LONGEST, self._charges[1], self._naming + 4
        weights, scale = fit(pool, norms, rank, member.present.astype(np.float64), *limits, chosen)
        if not len(weights) or not all(abs(weight) < 2**30 for weight in weights.tolist()):
            return None
        chosen = chosen[: len(weights)]
        terms = [self._members[self.order[row]] for row in chosen]
        spread = (norms[chosen].max() / len(self._rows)) ** 0.5
        shift = min(int(spread / scale).bit_length() + 5, 30)
        whole = [round(weight * 2**shift) for weight in weights.tolist()]
        while shift and not any(weight & 1 for weight in whole):
            whole, shift = [weight >> 1 for weight in whole], shift - 1
        coded = Coded(terms=tuple(term.number for term in terms), weights=tuple(whole))
        if shift:
            left = member.sample << shift
            add_regression(left, coded, [term.sample for term in terms], -1, left)
            left = np.sort(left[member.present])
            coded.shift, coded.bias = shift, (int(left[len(left) // 2]) + (1 << shift - 1)) % (1 << shift)
        values = np.empty(self._size, np.int64)
        add_regression(member.values, coded, [term.values for term in terms], -1, values)
        sample, chain = values.take(self._rows[member.present]), int(np.bitwise_or.reduce(self._chains[chosen]))
        bits = centred_bits(sample, len(sample)) + self._charges[chain.bit_count()] + self._naming * len(terms)
        return Choice(bits, coded, (), values, chain)


def _cost(choice: Choice) -> float:
    return choice.bits


def _recurs(sample: np.ndarray) -> bool:
    ordered = np.sort(sample)
    return bool((ordered[1:] == ordered[:-1]).mean() > 0.1)
