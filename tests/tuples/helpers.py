import json
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from streamfold.settings import build
from streamfold.tuples.batch import concatenate
from streamfold.tuples.messages.decoding import decode, infer_profile
from streamfold.tuples.settings import InputSettings
from streamfold.tuples.sources import read


class Message(NamedTuple):
    offset: int
    timestamp: int
    value: bytes | None
    headers: tuple = ()
    key: bytes | None = None


def settings(**values):
    return build(InputSettings, values)


def whole(data, under=None, rejects=None, **values):
    """All of `data` as one batch, `under` a profile or its own. Bad rows go to the list `rejects`, if there is one."""
    on_reject = None if rejects is None else rejects.append
    return concatenate(list(read(data, settings(**values), under, on_reject=on_reject)))


def messages(values):
    """Bytes and None go as they are, and all else as JSON."""
    encoded = [value if isinstance(value, bytes | None) else json.dumps(value).encode() for value in values]
    return [Message(100 + at, 1_700_000_000_000 + at, value) for at, value in enumerate(encoded)]


def decoded(values, profile=None, **given):
    sent = messages(values)
    return decode(sent, 0, profile or infer_profile(sent, settings(**given)), settings(**given))


def dense(values):
    return values.toarray() if sp.issparse(values) else values


def columns(batch):
    """Each column as a list, with None where a number is missing."""
    found = batch.table.to_pydict()
    for column in batch.profile.numeric:
        values = dense(batch.values[:, batch.profile.spans[column.name]])
        values = np.where(np.isnan(values), None, values)
        found[column.name] = (values if column.role == "vector" else values[:, 0]).tolist()
    return found


def roles(profile):
    return {column.name: column.role for column in profile.columns}


def written(folder, text, name="table.csv"):
    path = folder / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path
