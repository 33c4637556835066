"""Downloads, with mirrors, checksums and progress."""

import os
from collections.abc import Iterator
from pathlib import Path

from nhtlib._console import say
from nhtlib.datasets._editions import Download


def downloads(wanted: tuple[Download, ...], folder: Path, failures: list[str]) -> Iterator[Path]:
    """Fetch from each address in turn into `folder`; explain each one that fails in `failures`.

    `NHT_MIRROR` replaces the public addresses, and `NHT_OFFLINE=1` forbids them all.
    """
    if os.environ.get("NHT_OFFLINE", "") not in ("", "0"):
        failures.append("nothing was downloaded, because NHT_OFFLINE is set")
        return
    import pooch  # here, so that training on data that is already present does not need it

    pooch.get_logger().setLevel("WARNING")
    mirror = os.environ.get("NHT_MIRROR", "").rstrip("/")
    for download in wanted:
        for url in [f"{mirror}/{download.name}"] if mirror else download.urls:
            say(f"Downloading {url}")
            fetch = pooch.HTTPDownloader(progressbar=True, chunk_size=2**16, timeout=30)
            try:
                # pooch keeps a file only once it is whole and its checksum is right.
                pooch.retrieve(url, download.sha256, download.name, folder, downloader=fetch)
            except ValueError as error:
                wrong_sum = "does not match the known hash" in str(error)
                failures.append(f"{url}: {'wrong checksum' if wrong_sum else error}")
            except OSError as error:
                status = getattr(getattr(error, "response", None), "status_code", None)
                failures.append(f"{url}: {f'HTTP {status}' if status else type(error).__name__}")
            else:
                yield folder / download.name
