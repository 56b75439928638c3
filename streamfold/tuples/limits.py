"""The stated limits of input. Each lies above what real data needs, and keeps one bad record from taking all memory."""

#: One tuple as a message, or as a line of a file.
MAX_RECORD_BYTES = 4 << 20
#: A block, both as sent and with its text written out.
MAX_BLOCK_BYTES = 64 << 20
MAX_BLOCK_TUPLES = 1 << 20
#: Tuples times columns, once a block is laid out by the stream's profile.
MAX_BLOCK_CELLS = 1 << 25
#: Lines of one row of a table, whose quoted text has line breaks.
MAX_ROW_LINES = 10_000
#: A closing quote is looked for this far, so that a row past the limits is one reject.
MAX_QUOTED_BYTES = 32 << 20
MAX_NESTING = 32
#: Named columns of a table.
MAX_COLUMNS = 50_000
#: Fields of objects. It is also the size past which a profile takes no new field.
MAX_FIELDS = 4_096
MAX_DENSE_WIDTH = 1 << 20
MAX_SPARSE_WIDTH = 1 << 26
#: Distinct values of a category among the first tuples.
MAX_CATEGORIES = 10_000

#: Not limits but sizes of work: what is read, and what is converted, at a time.
CHUNK_BYTES = 4 << 20
CHUNK_CELLS = 1 << 21

#: Fewer tuples than this may all be tests and greetings.
FEW_TUPLES = 20
