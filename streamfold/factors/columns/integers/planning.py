"""Chooses each series' predictor on a sample, and codes it.

A series is predicted only from a few others, its chain, so that reading one column decodes little else.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import msgspec
import numpy as np

from streamfold.factors.columns.integers import series as kinds
from streamfold.factors.columns.integers.coding import Binned
from streamfold.factors.columns.integers.contexts import (
    classes,
    context_bits,
    share_tables,
    tokens_before,
    value_contexts,
)
from streamfold.factors.columns.integers.estimates import drift_bits, key_bits, residual_bits
from streamfold.factors.columns.integers.fitting import MOST_TERMS, fit
from streamfold.factors.columns.integers.prediction import UNKEYED, earlier_tuples, regression, to_residuals
from streamfold.factors.columns.integers.series import DIFFERENCE, MATCH, NEW, PLAIN, Coded, Series

#: Tuples on which predictors are compared; contexts; and on which a series' own distribution is judged.
_SAMPLE, _CONTEXT_SAMPLE, _WIDE_SAMPLE = 1024, 2048, 8192
#: Series are planned in groups, so that time is linear in their number. The first group lends its best keys to all.
_GROUP, _LENT, _MOST_KEYS = 58, 4, 24
#: With fewer tuples, no series is predicted from another.
_FEWEST = 48
#: The most series that one may need, and the bits a tuple that each of them must save.
_LONGEST_CHAIN, _PRICE = 8, 0.02
#: About what it costs to name a key or a term in the stored bytes.
_NAMING_BITS = 40

Key = tuple[int, ...]


def code_together(series: Mapping[int, Series]) -> dict[int, Coded]:
    """Code series of one length, which may name each other by their numbers."""
    numbers = sorted(series, key=lambda number: not series[number].category)
    coded: dict[int, Coded] = {}
    lent: list[_Member] = []
    for start in range(0, len(numbers), _GROUP):
        members = [_Member(number, series[number]) for number in numbers[start : start + _GROUP]]
        coded |= _Group(lent, members).code()
        if not start:
            uses = Counter(number for one in coded.values() for number in one.key)
            lent = sorted((m for m in members if uses[m.number]), key=lambda m: -uses[m.number])[:_LENT]
    return coded


@lru_cache(8)
def sample_rows(size: int) -> np.ndarray:
    """Up to 8,192 tuples, scattered so that each power of two of the first ones is spread over all."""
    rows = np.arange(size, dtype=np.uint32)
    if size > _SAMPLE:
        mixed = rows * np.uint32(0x9E3779B1)
        rows = np.argsort((mixed ^ mixed >> 15) * np.uint32(0x85EBCA6B))[:_WIDE_SAMPLE].astype(np.uint32)
        for start, stop in (0, _SAMPLE), (_SAMPLE, _CONTEXT_SAMPLE), (_CONTEXT_SAMPLE, _WIDE_SAMPLE):
            rows[start:stop].sort()
    return rows


class _Member:
    """A series, with what the sample says of it alone."""

    def __init__(self, number: int, series: Series) -> None:
        self.number, self.values, self.category = number, series.values, series.category
        self.tokens = np.zeros(len(self.values), np.uint8) if series.marks is None else series.marks.copy()
        if self.category:
            greatest = np.maximum.accumulate(self.values)
            self.tokens[1:][greatest[1:] != greatest[:-1]] = NEW
            self.tokens[np.argmax(self.tokens != kinds.NULL)] = NEW
        rows = sample_rows(len(self.values))
        marks = self.tokens.take(rows)
        self.present = marks[:_SAMPLE] == 0
        binned = Binned.of(self.values.take(rows), marks)
        counts = np.bincount(marks, minlength=256)
        costs = binned.widths + np.log2(max(counts[kinds.FIRST_BIN :].sum(), 1) / np.maximum(counts, 1))
        costs[: kinds.FIRST_BIN] = -1
        #: What each sampled value costs with no predictor; -1 for those that cost nothing more than their token.
        self.plain = costs.take(marks[:_SAMPLE])
        self.plain_bits = float(self.plain.sum(where=self.present))
        self.sample = binned.residuals[:_SAMPLE]


@dataclass
class _Choice:
    bits: float
    coded: Coded
    key: Key
    #: The values, less the regression.
    values: np.ndarray
    chain: int


class _Group:
    """Series that may predict each other. Within it they are known by their places, and chains are masks of those."""

    def __init__(self, lent: list[_Member], members: list[_Member]) -> None:
        self.members, self.lent, self.size = lent + members, len(lent), len(members[0].values)
        self.rows = sample_rows(self.size)[:_SAMPLE]
        self.context_rows = sample_rows(self.size)[:_CONTEXT_SAMPLE]
        self.price, self.naming = _PRICE * len(self.rows), _NAMING_BITS * len(self.rows) / self.size
        self.related = self.size >= _FEWEST and len(self.members) > 1
        self.links: dict[Key, np.ndarray] = {(): UNKEYED}
        self.pools: dict[Key | None, tuple[np.ndarray, np.ndarray]] = {}
        self.keys = [(), *self._likely_keys()]
        self.earlier = np.stack([self._earlier_rows(key) for key in self.keys])
        self.key_bits = np.empty((len(self.members), len(self.keys), 2))
        for member, bits in zip(self.members, self.key_bits, strict=True):
            key_bits(member.values, self.rows, member.plain, self.earlier, bits)
        self.order = self._ordered() if self.related else list(range(len(self.members)))
        self.chains = np.zeros(len(self.members), np.int64)
        self.ranks = np.argsort(self.order)
        self.contexts = np.zeros((2 * len(self.members) + 3, len(self.context_rows)), np.uint8)

    def code(self) -> dict[int, Coded]:
        coded = {}
        for rank, place in enumerate(self.order):
            member, chain = self.members[place], 0
            if place >= self.lent:
                choice = self._choose(rank, place)
                coded[member.number], chain = self._write(rank, member, choice)
            self.chains[rank] = chain | 1 << place
            if self.related:
                self.contexts[3 + 2 * rank] = classes(member.tokens.take(self.context_rows))
                self.contexts[4 + 2 * rank] = classes(value_contexts(member.values.take(self.context_rows)))
        return coded

    def _link(self, key: Key) -> np.ndarray:
        if key not in self.links:
            self.links[key] = earlier_tuples([self.members[place].values for place in key])
        return self.links[key]

    def _earlier_rows(self, key: Key) -> np.ndarray:
        """The tuple that each sampled one is compared with."""
        before = np.maximum(self.rows, 1) - 1
        if not key:
            return before
        linked = self._link(key).take(self.rows)
        return np.where(linked < 0, before, linked).astype(np.uint32)

    def _likely_keys(self) -> list[Key]:
        """Series whose values recur: categories first, then those that say most."""
        most = len(self.rows) * (np.log2(self.size) - 1)
        found = [(p, m) for p, m in enumerate(self.members) if self.related and self.price < m.plain_bits]
        found = [(p, m) for p, m in found if m.plain_bits < most or len(np.unique(m.sample)) < 0.95 * len(m.sample)]
        found.sort(key=lambda pair: (pair[0] >= self.lent, not pair[1].category, -pair[1].plain_bits))
        return [(place,) for place, _ in found[:_MOST_KEYS]]

    def _ordered(self) -> list[int]:
        """Next comes the series that helps the rest most, less what it loses by not waiting for them."""
        count, costs = len(self.members), self.key_bits.min(axis=2)
        alone = np.minimum(costs[:, 0], [member.plain_bits for member in self.members])
        gains = np.zeros((count, count))
        for column, key in enumerate(self.keys[1:], 1):
            gains[key[0]] = np.maximum(alone - costs[:, column] - self.price, 0)
        np.fill_diagonal(gains, 0)
        order, waiting, had = [], np.ones(count, bool), np.zeros(count)
        for rank in range(count):
            more = np.maximum(gains - had, 0) * waiting * waiting[:, None]
            place = rank if rank < self.lent else int(np.argmax(np.where(waiting, more.sum(1) - more.max(0), -np.inf)))
            order.append(place)
            waiting[place], had = False, np.maximum(had, gains[place])
        return order

    def _with(self, chain: int, key: Key) -> int:
        for place in key:
            chain |= int(self.chains[self.ranks[place]])
        return chain

    def _charge(self, chain: int) -> float:
        return self.price * chain.bit_count() if chain.bit_count() <= _LONGEST_CHAIN else np.inf

    def _choose(self, rank: int, place: int) -> _Choice:
        member = self.members[place]
        usable = [column for column, key in enumerate(self.keys) if not key or self.ranks[key[0]] < rank]
        keys, bits = [self.keys[column] for column in usable], self.key_bits[place, usable]
        if len(keys) > 2 and bits.min() > 0.5 * len(self.rows):
            first, second = (keys[1 + column] for column in np.argsort(bits[1:].min(axis=1), kind="stable")[:2])
            keys.append(tuple(sorted(first + second)))
            bits = np.vstack([bits, self._key_bits(member, member.values, self._earlier_rows(keys[-1])[None])])
        plain = _Choice(member.plain_bits, Coded(), (), member.values, 0)
        matched = self._best_key(plain, MATCH, keys, bits[:, 0], 0)
        changed = self._best_key(plain, DIFFERENCE, keys, bits[:, 1], 0)
        choices = [plain, matched]
        if (
            self.related
            and rank
            and not member.category
            and min(plain.bits, matched.bits, changed.bits) > 8 * self.price
        ):
            for key in (None, changed.key):
                if fitted := self._fit(rank, member, key):
                    choices.append(fitted)
                    bits = self._key_bits(member, fitted.values, self.earlier[usable])[:, 1]
                    naming = self.naming * len(fitted.coded.terms)
                    again = self._best_key(fitted, DIFFERENCE, keys[: len(usable)], bits, naming)
                    changed = min(changed, again, key=lambda choice: choice.bits)
        best = min(choices, key=lambda choice: choice.bits)
        if self.size >= _FEWEST and self.price < changed.bits < best.bits + len(self.rows):
            bits = drift_bits(changed.values, self.rows[member.present], self._link(changed.key))
            bits[1:] += self.price
            changed.coded.mode += int(bits.argmin())
            changed.bits += bits.min() - bits[0]
        return changed if changed.bits < best.bits else best

    def _key_bits(self, member: _Member, values: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        bits = np.empty((len(earlier), 2))
        key_bits(values, self.rows, member.plain, earlier, bits)
        return bits

    def _best_key(self, base: _Choice, mode: int, keys: list[Key], bits: np.ndarray, naming: float) -> _Choice:
        chains = [self._with(base.chain, key) for key in keys]
        costs = bits + [self._charge(chain) + self.naming * len(key) for key, chain in zip(keys, chains, strict=True)]
        best = int(costs.argmin())
        key = tuple(self.members[place].number for place in keys[best])
        coded = msgspec.structs.replace(base.coded, mode=mode, key=key)
        return _Choice(costs[best] + naming + self.naming / 2, coded, keys[best], base.values, chains[best])

    def _pool(self, key: Key | None) -> tuple[np.ndarray, np.ndarray]:
        """The sampled values in the order of coding, or their changes by `key`, about their means; and their norms."""
        if key not in self.pools:
            earlier = self.rows[:1] if key is None else self._earlier_rows(key)
            pool = np.zeros((len(self.members), len(self.rows)))
            for row, place in zip(pool, self.order, strict=True):
                if not (member := self.members[place]).category:
                    row[:] = member.sample - member.values.take(earlier)
            pool -= pool.mean(axis=1, keepdims=True)
            self.pools[key] = pool, np.einsum("ij,ij->i", pool, pool)
        return self.pools[key]

    def _fit(self, rank: int, member: _Member, key: Key | None) -> _Choice | None:
        """A regression on the series that are coded already, fitted to the values or to their changes by `key`."""
        (pool, norms), chosen = self._pool(key), np.empty(MOST_TERMS, np.int64)
        limits = self.chains, self._with(0, key or ()), _LONGEST_CHAIN, self.price, self.naming + 4
        weights, scale = fit(pool, norms, rank, member.present.astype(np.float64), *limits, chosen)
        if not len(weights) or not np.abs(weights).max() < 2**30:
            return None
        places = tuple(self.order[row] for row in chosen[: len(weights)])
        terms = [self.members[place] for place in places]
        spread = np.sqrt(norms[chosen[: len(weights)]].max() / len(self.rows))
        shift = int(np.clip(np.log2(spread / scale) + 5, 1, 30))
        whole = [round(weight * 2**shift) for weight in weights]
        while shift and not any(weight & 1 for weight in whole):
            whole, shift = [weight >> 1 for weight in whole], shift - 1
        coded = Coded(terms=tuple(term.number for term in terms), weights=tuple(whole))
        if shift:
            left = ((member.sample << shift) - regression(coded, [term.sample for term in terms]))[member.present]
            coded.shift, coded.bias = shift, (int(np.sort(left)[len(left) // 2]) + (1 << shift - 1)) % (1 << shift)
        values = regression(coded, [term.values for term in terms])
        np.subtract(member.values, values, out=values)
        sample, chain = values.take(self.rows[member.present]), self._with(0, places)
        bits = residual_bits(sample, len(sample)) + self._charge(chain) + self.naming * len(terms)
        return _Choice(bits, coded, (), values, chain)

    def _write(self, rank: int, member: _Member, choice: _Choice) -> tuple[Coded, int]:
        """Code the series with the context that saves most. Returns its chain too."""
        coded, earlier, residuals, chain = choice.coded, self._link(choice.key), choice.values, choice.chain
        if coded.mode != PLAIN:
            coded.start = int(residuals[0]) if coded.mode >= DIFFERENCE else 0
            residuals = to_residuals(residuals, member.tokens, earlier, coded.mode, coded.start)
        binned = Binned.of(residuals, member.tokens)
        context, contexts = kinds.NO_CONTEXT, np.zeros(self.size, np.uint8)
        if self.size >= _FEWEST:
            own = [contexts, tokens_before(member.tokens, UNKEYED)]
            own += [tokens_before(member.tokens, earlier)] if choice.key else []
            for row, found in enumerate(own[1:], 1):
                self.contexts[row] = classes(found.take(self.context_rows))
            chains = dict.fromkeys(range(len(own)), chain)
            for other, needed in enumerate(self.chains[: rank * self.related].tolist()):
                if (chain | needed).bit_count() <= _LONGEST_CHAIN:
                    chains[3 + 2 * other] = chains[4 + 2 * other] = chain | needed
            tried, tokens = np.array(list(chains)), classes(member.tokens.take(self.context_rows))
            prices = _PRICE * np.array([needed.bit_count() - chain.bit_count() + 0.25 for needed in chains.values()])
            prices[0] = 0
            best = int(np.argmin(context_bits(tokens, self.contexts, tried) + prices * len(tokens)))
            if (row := int(tried[best])) >= 3:
                other = self.members[self.order[(row - 3) // 2]]
                context, coded.source = kinds.OTHER_TOKEN + (row - 3) % 2, other.number
                found = other.tokens if context == kinds.OTHER_TOKEN else value_contexts(other.values)
            else:
                context, found = row, own[row]
            table_of, counts, saved = share_tables(member.tokens, found, binned.count)
            if not context or (len(counts) > 1 and saved > prices[best] * self.size + _NAMING_BITS):
                coded.context, coded.data = context, binned.to_bytes(found, table_of, counts)
                return coded, chains[row]
        table_of, counts, _ = share_tables(member.tokens, contexts, binned.count)
        coded.source, coded.data = 0, binned.to_bytes(contexts, table_of, counts)
        return coded, chain
