"""Stops `make` where the pinned PyTorch has no wheel. Any Python 3 can run this file."""

import platform
import sys


def obstacle(python: tuple, system: str, processor: str, macos: str) -> str:
    """Say why the versions in constraints.txt cannot be installed on such a machine, if so."""
    if system not in ("Linux", "Darwin"):
        return "nhtlib runs on Linux and macOS. On Windows, use WSL."
    if not (3, 11, 4) <= python < (3, 15):
        return "the pinned packages need Python 3.11.4 to 3.14. Name one: make PYTHON=python3.12"
    if system == "Darwin" and (processor != "arm64" or int(macos.split(".")[0]) < 14):
        needs = "on a Mac, the pinned PyTorch needs Apple silicon and macOS 14 or later."
        return needs + " Try conda with environment.yml, or use Linux."
    return ""


if __name__ == "__main__":
    machine = platform.system(), platform.machine(), platform.mac_ver()[0]
    problem = obstacle(tuple(sys.version_info[:3]), *machine)
    sys.exit("error: " + problem if problem else 0)
