"""The file name that a `Content-Disposition` header suggests (RFC 6266)."""

import contextlib
from email.message import Message
from email.utils import collapse_rfc2231_value

from aioresilient._model.paths import path_fault, printable


def suggested_name(header: str) -> str | None:
    """Without any folders. None if there is no name, or none that is safe to create."""
    with contextlib.suppress(UnicodeError):  # Headers are read as Latin-1, but UTF-8 is common.
        header = header.encode("latin-1").decode()
    message = Message()
    message["Content-Disposition"] = header
    try:
        parameters = message.get_params([], header="Content-Disposition")
    except (TypeError, ValueError):  # Malformed continuations, such as `filename*0=`.
        return None
    values = [value for name, value in parameters if name.lower() == "filename"]
    # `filename*=`, which is parsed to a tuple, wins over the plain name that is sent beside it.
    for value in sorted(values, key=lambda value: isinstance(value, str)):
        name = collapse_rfc2231_value(value).replace("\\", "/").rpartition("/")[2]
        # A server may not create a hidden file, such as .bashrc, or one that reads as an option.
        name = name.lstrip(".-~ ").rstrip()
        if not path_fault(name) and printable(name) == name:
            return name
    return None
