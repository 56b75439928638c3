"""Looks for a text in every stored byte, as it lies and decoded."""

import base64
import json
from contextlib import suppress

import zstandard

import streamfold as sf
from streamfold.archive.folder import Folder
from streamfold.archive.format.files import files_of
from streamfold.archive.format.journal import partitions
from streamfold.archive.history import read_cells
from streamfold.archive.write.writer import Writer

_ZSTD = bytes.fromhex("28b52ffd")


def holders(where, text):
    """The names of the files and other things that hold `text`, or are chunks that no section accounts for."""
    folder, needle = Folder(where), text.encode()
    files = {name: folder.place.get(name) for name in folder.place.listing()}
    found = [name for name, data in files.items() if any(needle in layer for layer in layers(data))]
    found += [f"cells {seq}" for _, seq, data in read_cells(folder) if any(needle in each for each in layers(data))]
    with folder.read() as store:
        writers = [Writer(store, partition) for partition in partitions(store)]
        for stored in (stored for writer in writers for stored in writer.stored(writer.entries)):
            batch = stored.read_batch()
            dictionaries = [column.combine_chunks().dictionary_encode().dictionary for column in batch.table.columns]
            if text in repr(stored.summary) + repr([each.to_pylist() for each in dictionaries]):
                found.append(f"section {stored.entry.key}")
    listed = {name for each in writers for blob in each.blobs() for key in blob.chunk_keys() for name in files_of(key)}
    found += [name for name in files if name.startswith("store/") and "/roots/" not in name and name not in listed]
    with sf.open(where) as archive:
        return found + ["columns"] * (text in repr(archive.columns))


def layers(data, depth=0):
    """The bytes, and whatever zstd and base64 hold inside them."""
    yield data
    if depth > 4:
        return
    start = -1
    while (start := data.find(_ZSTD, start + 1)) >= 0:
        with suppress(zstandard.ZstdError):
            yield from layers(zstandard.ZstdDecompressor().decompressobj().decompress(data[start:]), depth + 1)
    for line in data.splitlines() if b"_base64" in data else ():
        yield from (base64.b64decode(value) for name, value in json.loads(line).items() if name.endswith("base64"))
