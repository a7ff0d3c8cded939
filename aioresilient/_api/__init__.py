"""`Client`, `Job` and the module's functions: option checks, and the way onto the I/O loop."""

from aioresilient._platform import require_posix

require_posix()
