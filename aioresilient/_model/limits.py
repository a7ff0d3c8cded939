"""Limits on what a server or a file may hand us. Each is well above real use."""

MAX_FILES = 1_000_000
"""Files in one listing or manifest."""
MAX_PAGES = 20_000
"""Pages of one listing: enough for `MAX_FILES` at 50 a page."""
MAX_REDIRECTS = 20
MAX_JSON_BYTES = 32 << 20
"""One reply of a server. The Hub describes a repository of 100,000 files in about 10 MiB."""
MAX_MANIFEST_BYTES = 512 << 20
"""A manifest or a checksum list: `MAX_FILES` entries of 500 bytes."""
MAX_JSON_DEPTH = 64
MAX_JSON_CONTAINERS = 2 * MAX_FILES + 1000
"""Lists and objects in one document. Each takes two bytes to send, and about 70 in memory."""
MAX_PATH_BYTES = 4095
"""A file's relative path, in UTF-8. Linux takes no longer one."""
MAX_NAME_BYTES = 255
"""One part of a path, in UTF-8. The usual file systems take no longer one."""
MAX_PATH_DEPTH = 128
"""Parts of a path."""
