"""Files whose first line gives their format's version and a checksum of the rest.

The line is the opening of a JSON object, so that a run record is valid JSON as a whole.
"""

import hashlib
import re
from pathlib import Path

from nhtlib._errors import NhtError
from nhtlib._files import replacing

_SEAL = re.compile(rb'\{"format": (\d+), "sha256": "([0-9a-f]{64})",')


class DamagedError(NhtError):
    """A stored file is not what was written."""


def write(path: Path, version: int, body: bytes) -> None:
    with replacing(path) as file:
        checksum = hashlib.sha256(body).hexdigest()
        file.write(f'{{"format": {version}, "sha256": "{checksum}",\n'.encode())
        file.write(body)


def read(path: Path, version: int, text: bool = False) -> bytes:
    """The body. A `text` file may have gained Windows line ends and a byte-order mark."""
    content = path.read_bytes()
    if text:
        content = content.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").rstrip() + b"\n"
    first, _, body = content.partition(b"\n")
    seal = _SEAL.fullmatch(first)
    if seal and int(seal[1]) > version:
        raise NhtError(f"{path} has format {int(seal[1])}, newer than this nhtlib. Upgrade it.")
    if not seal or hashlib.sha256(body).hexdigest() != seal[2].decode():
        raise DamagedError(f"{path} is damaged: it does not match its checksum.")
    return body
