"""The sizes above which input is refused. Each lies far above real use; docs/input.md lists them."""

LONGEST_LINE_BYTES = 4 << 20
LONGEST_ID = 256  # characters in a vehicle's id or a channel's name
DEEPEST_FOLDERS = 32  # levels of folders within an input folder
DEEPEST_JSON = 16  # levels of objects within a JSON record
LARGEST_DOCUMENT_BYTES = 256 << 20  # of a file that is read whole, such as GPX, JSON or xlsx, once unpacked
MOST_UNPACKED_RATIO = 500  # of an archive that unpacks to more than that; logs shrink to a fifth or a twentieth
MOST_ARCHIVE_FILES = 1_000_000
DEEPEST_ARCHIVES = 3  # levels of archives within archives
MOST_DAILY_FIXES = 5_000_000  # of one vehicle: over 50 a second
LARGEST_MAP_BYTES = 8 << 30
MOST_SEGMENTS = 100_000_000
MOST_CHANNELS = 64  # in one message
MOST_KEPT_COLUMNS = 32
LONGEST_KEPT_VALUE = 1000  # characters
LARGEST_BODY_BYTES = LONGEST_LINE_BYTES  # of an HTTP request
LARGEST_BATCH = 10_000  # items in one request or message
JSON_INTEGERS_END = 2**53  # from here on JavaScript loses digits
