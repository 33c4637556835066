"""Puts the pipeline and its records in the wheel, for `nht init`. The rest is in pyproject.toml."""

import shutil
import sys
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

ROOT = Path(__file__).parent
sys.path.insert(0, str(ROOT))


class WithTemplate(build_py):
    def run(self) -> None:
        from nhtlib.layout import PROJECT, TEMPLATE, copy_files

        package = Path(self.build_lib, "nhtlib")
        shutil.rmtree(package, ignore_errors=True)  # an earlier build's files would linger
        super().run()
        if not self.editable_mode:
            copy_files(ROOT, PROJECT, package / TEMPLATE)


setup(cmdclass={"build_py": WithTemplate})
