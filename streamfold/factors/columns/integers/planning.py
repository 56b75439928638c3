"""Codes series together: each in turn gets its predictor, then its context, from those before it."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from streamfold.factors.columns.integers import chains
from streamfold.factors.columns.integers.coding import Binned
from streamfold.factors.columns.integers.contexts import (
    classes,
    context_bits,
    share_tables,
    tokens_before,
    value_contexts,
)
from streamfold.factors.columns.integers.prediction import to_residuals
from streamfold.factors.columns.integers.predictors import Predictors
from streamfold.factors.columns.integers.sampling import CONTEXT_SAMPLE, Sampled, sample_rows
from streamfold.factors.columns.integers.series import (
    DIFFERENCE,
    NO_CONTEXT,
    OTHER_TOKEN,
    PLAIN,
    TOKEN_BEFORE,
    Coded,
    Series,
)

#: Series are planned in groups, so that time is linear in their number. The first group lends its best keys to all.
_GROUP, _LENT = 58, 4
#: With fewer tuples, there are no contexts and no series is predicted from another.
_FEWEST = 48


def code_together(series: Mapping[int, Series]) -> dict[int, Coded]:
    """Code series of one length, which may name each other by their numbers."""
    numbers = sorted(series, key=lambda number: not series[number].category)
    coded: dict[int, Coded] = {}
    lent: list[Sampled] = []
    for start in range(0, len(numbers), _GROUP):
        members = [Sampled(number, series[number]) for number in numbers[start : start + _GROUP]]
        coded |= _code_group(lent + members, len(lent))
        if not start and len(numbers) > _GROUP:
            uses = Counter(number for one in coded.values() for number in one.key)
            keys = (member for member in members if uses[member.number] and not coded[member.number].needs)
            lent = sorted(keys, key=lambda member: -uses[member.number])[:_LENT]
    return coded


def _code_group(members: list[Sampled], lent: int) -> dict[int, Coded]:
    size, coded = len(members[0].values), {}
    predictors = Predictors(members, lent, related=size >= _FEWEST and len(members) > 1)
    contexts = _Contexts(size, len(members))
    for rank, place in enumerate(predictors.order):
        member, chain = members[place], 0
        if place >= lent:
            choice = predictors.choose(rank)
            one, residuals = choice.coded, choice.values
            if one.mode != PLAIN:
                one.start = int(residuals[0]) if one.mode >= DIFFERENCE else 0
                residuals = to_residuals(residuals, member.tokens, predictors.link(choice.key), one.mode, one.start)
            binned = Binned.of(residuals, member.tokens)
            charges = chains.charges(choice.bits / len(member.sample), size)
            coded[member.number], chain = one, contexts.write(one, binned, choice.chain, charges)
        predictors.done(rank, chain | 1 << place)
        contexts.offer(member, chain | 1 << place)
    return coded


class _Contexts:
    """The contexts on offer, as rows of a sample: none, the token before, then each coded series' tokens and values."""

    def __init__(self, size: int, count: int) -> None:
        self._size, self._rows = size, sample_rows(size)[:CONTEXT_SAMPLE]
        self._classes = np.zeros((OTHER_TOKEN + 2 * count, len(self._rows)), np.uint8)
        self._chains = np.where(np.arange(len(self._classes)) < OTHER_TOKEN, 0, chains.UNUSABLE)
        self._members: list[Sampled] = []

    def offer(self, member: Sampled, chain: int) -> None:
        row = OTHER_TOKEN + 2 * len(self._members)
        self._members.append(member)
        if self._size >= _FEWEST and chain.bit_count() <= chains.LONGEST:
            self._classes[row] = classes(member.tokens.take(self._rows))
            self._classes[row + 1] = classes(value_contexts(member.wide_sample[:CONTEXT_SAMPLE]))
            self._chains[row : row + 2] = chain

    def write(self, coded: Coded, binned: Binned, chain: int, charges: np.ndarray) -> int:
        """Give `coded` its data, with the context that saves most. Returns its chain, which may have grown.

        `charges` are in bits a tuple, by the length of the chain.
        """
        if self._size >= _FEWEST:
            before = tokens_before(binned.tokens)
            self._classes[TOKEN_BEFORE] = classes(before.take(self._rows))
            prices = charges[np.bitwise_count(self._chains | chain)] - charges[chain.bit_count()]
            prices[1:] += chains.PRICE / 4 + chains.NAMING / self._size
            tried, tokens = np.flatnonzero(prices < np.inf), classes(binned.tokens.take(self._rows))
            row = int(tried[(context_bits(tokens, self._classes, tried) + prices[tried] * len(tokens)).argmin()])
            if row != NO_CONTEXT:
                context, source, found = row, 0, before
                if row >= OTHER_TOKEN:
                    other = self._members[(row - OTHER_TOKEN) // 2]
                    context, source = OTHER_TOKEN + (row - OTHER_TOKEN) % 2, other.number
                    found = other.tokens if context == OTHER_TOKEN else value_contexts(other.values)
                table_of, counts, saved = share_tables(binned.tokens, found, binned.count)
                if saved > prices[row] * self._size:
                    coded.context, coded.source, coded.data = context, source, binned.to_bytes(found, table_of, counts)
                    return chain | int(self._chains[row])
        none = np.zeros(self._size, np.uint8)
        coded.data = binned.to_bytes(none, *share_tables(binned.tokens, none, binned.count)[:2])
        return chain
