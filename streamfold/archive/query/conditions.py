"""Conditions as users give them, to `where` or `--where`, as Arrow expressions. A value is never read as code."""

from __future__ import annotations

import datetime
import difflib
import operator
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow.compute import Expression, field, scalar

from streamfold.archive.read.arrow import bare_schema
from streamfold.archive.read.parts import Parts
from streamfold.errors import SettingError
from streamfold.settings import duration
from streamfold.tuples.values.raw import to_text
from streamfold.tuples.values.times import NANOSECONDS, to_tick

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_OPERATOR = re.compile(r"( *)(==|!=|<>|<=|>=|=|<|>)")
_QUOTED = re.compile(r"""(['"])(.*)\1""", re.DOTALL)
#: It has room for the digits of any decimal type.
_WIDE = Context(prec=160)


def parse(texts: Iterable[str], schema: pa.Schema) -> Expression:
    """All of `texts`, such as `delay>60` and `origin=JFK`. Several `=` on one column mean any of those values."""
    tests, listed = [], defaultdict(list)
    for text in texts:
        name, sign, value = split(text, schema)
        bare = quoted[2] if (quoted := _QUOTED.fullmatch(value)) else value
        if sign in _ORDERS:
            tests.append(_compared(column(schema, name), _ORDERS[sign], bare))
        else:
            # Quotes may be the user's habit from SQL, or part of the text.
            meant = [value, bare] if quoted and pa.types.is_string(value_type(column(schema, name).type)) else [bare]
            listed[name, sign in ("=", "==")] += meant if value else [None]
    for (name, equal), values in listed.items():
        test = _among(column(schema, name), values)
        tests.append(test if equal else ~test & field(name).is_valid())
    return all_of(tests)


def equalities(conditions: Iterable[tuple[str, Any]], schema: pa.Schema) -> Expression:
    """Each column has its value, or one of a list of them. None stands for missing."""
    tests = []
    for name, wanted in conditions:
        several = isinstance(wanted, Iterable) and not isinstance(wanted, str | bytes | Mapping)
        given: Any = wanted if several else [wanted]
        values = [each.as_py() if isinstance(each, pa.Scalar) else each for each in given]
        if any(callable(each) or isinstance(each, Expression | slice | Mapping | list | tuple) for each in values):
            raise SettingError(
                f"`where` takes a value for {name!r}, or a list of values. "
                f"For other tests use `filter`, as in archive.filter(pyarrow.compute.field({name!r}) > 0)."
            )
        tests.append(_among(column(schema, str(name)), values))
    return all_of(tests)


def combined(tests: Sequence[Expression | str], schema: pa.Schema) -> Expression:
    """All of `tests`, which are expressions or text."""
    if not all(isinstance(test, Expression | str) for test in tests):
        raise SettingError(
            "A filter is an Arrow expression, such as pyarrow.compute.field('delay') > 60, or a condition such as "
            "'delay>60'. For a mask or for row numbers, use `select`."
        )
    texts = [test for test in tests if isinstance(test, str)]
    return all_of([test for test in tests if isinstance(test, Expression)] + ([parse(texts, schema)] if texts else []))


def all_of(tests: Sequence[Expression]) -> Expression:
    return reduce(operator.and_, tests) if tests else scalar(True)


def column(schema: pa.Schema, name: str) -> pa.Field:
    if (place := schema.get_field_index(name)) < 0:
        listed = ", ".join(difflib.get_close_matches(name, schema.names, 1) or schema.names[:20])
        raise SettingError(f"There is no column {name!r}. Choose from: {listed}.")
    return schema.field(place)


def projected(schema: pa.Schema, names: str | Sequence[str] | None) -> pa.Schema:
    """The columns of these `names`, in that order; or all."""
    if names is None:
        return schema
    names = list(map(str, names)) if isinstance(names, Iterable) and not isinstance(names, str) else [str(names)]
    if not names or len(set(names)) < len(names):
        raise SettingError("columns must name one column or more, and none twice.")
    return pa.schema([column(schema, name) for name in names], schema.metadata)


def comparable(parts: Parts) -> pa.Schema:
    """The columns as filters and engines see them."""
    return pa.schema({each.name: comparable_type(each.type) for each in bare_schema(parts)})


def comparable_type(kind: pa.DataType) -> pa.DataType:
    """Neither Arrow nor DuckDB computes on half floats."""
    if pa.types.is_struct(kind):
        return pa.struct({each.name: comparable_type(each.type) for each in kind})
    if pa.types.is_list(kind):
        return pa.list_(comparable_type(kind.value_type))
    return pa.float32() if pa.types.is_float16(kind) else kind


def value_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def split(text: str, schema: pa.Schema) -> tuple[str, str, str]:
    """At the first operator that follows a column's name, since names and values may hold such signs too."""
    signs = list(_OPERATOR.finditer(text))
    if not signs:
        raise SettingError(f"The condition {text!r} lacks a value: write it as NAME=VALUE, or with != < <= > >=.")
    sign = next((sign for sign in signs if schema.get_field_index(text[: sign.start()]) >= 0), signs[0])
    value = text[sign.end() :]
    return text[: sign.start()], sign[2], value.strip() if sign[1] or sign[2] != "=" else value


def spellings(column: pa.Field, value: str) -> set[str]:
    """The texts, as `to_text` gives them, of the values that `NAME=value` means."""
    bare = quoted[2] if (quoted := _QUOTED.fullmatch(value)) else value
    return {value, bare, *filter(None, to_text(_equal_to(column, [bare])).to_pylist())}


def _among(column: pa.Field, values: list[Any]) -> Expression:
    kind, own = value_type(column.type), field(column.name)
    present = [value for value in values if not _missing(value)]
    array = _equal_to(column, present)
    test = own == array[0] if len(array) == 1 else own.isin(array) if len(array) else scalar(False)
    return test | own.is_null(nan_is_null=pa.types.is_floating(kind)) if len(present) < len(values) else test


def _equal_to(column: pa.Field, values: list[Any]) -> pa.Array:
    """The values of the column's type that equal one of `values`."""
    kind, typed = value_type(column.type), _typed(column, values)
    if typed and isinstance(typed[0], Decimal):
        typed = [held for each in typed if (held := _rounded(each, kind, ROUND_FLOOR)) == each]
    elif pa.types.is_floating(kind) and 0 in (each.as_py() for each in typed):
        typed = [*typed, 0.0, -0.0]
    return pa.array(typed, kind)


def _compared(column: pa.Field, order: Callable[[Any, Any], Any], text: str) -> Expression:
    kind, own = value_type(column.type), field(column.name)
    if not text:
        raise SettingError(f"The comparison on {column.name!r} lacks a value.")
    (value,) = _typed(column, [text])
    if isinstance(value, Decimal):
        # In the column's own type, since a float holds only 53 bits.
        held = _rounded(value, kind, ROUND_CEILING if order in (operator.lt, operator.ge) else ROUND_FLOOR)
        if held is None:
            return own.is_valid() if order(0, value) else scalar(False)
        value = pa.scalar(held, kind)
    return order(own, value)


def _typed(column: pa.Field, values: list[Any]) -> list[Any]:
    """Values as Python or a flag gives them, in the column's type.

    Where that type goes in steps, a value may lie between two, and is a `Decimal`: for a time, a count of its unit.
    """
    kind: Any = value_type(column.type)
    if pa.types.is_nested(kind) and values:
        raise SettingError(f"The column {column.name!r} holds vectors or lists, which a condition cannot compare.")
    if pa.types.is_timestamp(kind):
        unit = "ns" if kind.unit == "ns" else "us"
        return [_WIDE.divide(to_tick(value, unit) * NANOSECONDS[unit], NANOSECONDS[kind.unit]) for value in values]
    try:
        if pa.types.is_integer(kind) or pa.types.is_decimal(kind):
            numbers = [Decimal(int(each) if isinstance(each, bool | np.bool_) else str(each)) for each in values]
            if any(number.is_nan() for number in numbers):
                raise ArithmeticError
            return numbers
        if pa.types.is_duration(kind) and all(isinstance(each, str) and duration(each) is not None for each in values):
            return [_WIDE.divide(Decimal(duration(each) or 0) * 1000, NANOSECONDS[kind.unit]) for each in values]
        if pa.types.is_time(kind):
            values = [datetime.time.fromisoformat(each) if isinstance(each, str) else each for each in values]
        if pa.types.is_duration(kind) or pa.types.is_binary(kind) or pa.types.is_time(kind):
            return list(pa.array(values).cast(kind))
        return list(to_text(values).cast(kind))
    except (pa.ArrowException, ArithmeticError, ValueError):
        shown = ", ".join(map(repr, values[:5]))
        raise SettingError(f"The column {column.name!r} holds values of type {kind}, which {shown} is not.") from None


def _rounded(number: Decimal, kind: Any, rounding: str) -> Decimal | int | None:
    """The next value that a type which goes in steps can hold; None if that is outside its range."""
    if not number.is_finite() or (number and number.adjusted() > _WIDE.prec // 2):
        return None
    if pa.types.is_decimal(kind):
        held = number.quantize(Decimal(1).scaleb(-kind.scale), rounding, _WIDE)
        return held if held.copy_abs() < 10 ** (kind.precision - kind.scale) else None
    whole, least = (
        int(number.to_integral(rounding)),
        0 if pa.types.is_unsigned_integer(kind) else -(2**kind.bit_width // 2),
    )
    return whole if least <= whole < least + 2**kind.bit_width else None


def _missing(value: Any) -> bool:
    """None, NaN, or pandas' NA or NaT."""
    return value is None or str(value == value) != "True"
