"""A data frame's lists, which are stored as JSON and come back in their own type."""

import json
import re
from typing import Any

import pyarrow as pa

from streamfold.tuples.values.raw import to_text
from streamfold.tuples.values.types import named_type, type_name


def list_shape(kind: pa.DataType) -> str | None:
    """The type of lists as JSON, such as [{"sku": "string"}]; None for other types."""
    shape = _shape(kind)
    return json.dumps(shape) if type(shape) is list else None


def shaped_type(shape: str) -> pa.DataType:
    return _type(json.loads(shape))


def shaped_element(shape: str | None) -> str | None:
    """The type of the numbers in plain lists of them."""
    found = re.fullmatch(r'\["(u?int(8|16|32|64)|float(16|32|64))"\]', shape or "")
    return found[1] if found else None


def as_lists(text: pa.Array, shape: str) -> pa.Array:
    values = json.loads(f"[{','.join(text.fill_null('null').to_pylist())}]")
    return pa.array(values, shaped_type(shape))


def are_lists(text: pa.Array, shape: str) -> bool:
    """Whether lists of this shape hold just what the text says."""
    try:
        listed = text.type == pa.string() and pa.types.is_list(shaped_type(shape))
        return listed and to_text(as_lists(text, shape).to_pylist()).equals(text)
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError, pa.ArrowException):
        return False


def _shape(kind: pa.DataType) -> Any:
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return [_shape(kind.value_type)]
    if pa.types.is_struct(kind):
        return {field.name: _shape(field.type) for field in kind}
    return "string" if kind in (pa.large_string(), pa.string_view()) else type_name(kind)


def _type(shape: Any) -> pa.DataType:
    if type(shape) is list:
        return pa.list_(_type(shape[0]))
    return pa.struct({name: _type(each) for name, each in shape.items()}) if type(shape) is dict else named_type(shape)
