"""Keeping a camera's password out of names, logs and errors."""

import re

# Up to the last "@", because people leave "@", "/" and "#" in a password unescaped, and mistype the scheme.
CREDENTIALS = re.compile(r"^(?:[^:@]*:/+|(?![A-Za-z]:\\)(?=[^@]*:))(.*)@", re.DOTALL)
SECRET_FIELD = re.compile(r"(?:pas|pw|token|key|secret|auth|sig|cred)[a-z_-]*=([^&]*)", re.IGNORECASE)


def redacted(address: str) -> str:
    """A URL, or an attempt at one, with *** for its user and password, and for fields such as `password=`."""
    spans = [match.span(1) for pattern in (CREDENTIALS, SECRET_FIELD) for match in pattern.finditer(address)]
    shown, position = "", 0
    for start, end in sorted(spans):
        if start > position or not shown:
            shown += address[position:start] + "***"
        position = max(position, end)
    return shown + address[position:]
