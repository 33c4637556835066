"""Runs a notebook through papermill, in a kernel that nothing outside the project can change."""

import logging
import os
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbformat import NotebookNode

from nhtlib.training._backend import python_path


def run_notebook(
    notebook: NotebookNode,
    parameters: dict[str, Any],
    to: Path,
    cwd: Path,
    variables: dict[str, str],
) -> NotebookNode:
    """Execute `notebook` into the file `to`, with these environment `variables` added."""
    kernels: list[AsyncKernelManager] = []
    interrupted = False

    def interrupt(*_: object) -> None:
        """Pass Ctrl-C on to the running cell, so that its sweep saves and stops in good order."""
        nonlocal interrupted
        pid = kernels and getattr(kernels[0].provisioner, "pid", None)
        if interrupted or not pid:
            raise KeyboardInterrupt
        interrupted = True
        os.kill(pid, signal.SIGINT)

    with tempfile.TemporaryDirectory(prefix="nht") as folder:

        class Kernels(AsyncKernelManager):
            """This very Python, whatever kernels the user has installed, over local sockets."""

            def __init__(self, **options: Any) -> None:
                ours = KernelSpecManager(kernel_dirs=[])
                super().__init__(
                    kernel_spec_manager=ours, transport="ipc", ip=f"{folder}/k", **options
                )
                kernels.append(self)

        # IPYTHONDIR keeps the user's start-up files out.
        os.environ.update(
            variables, IPYTHONDIR=folder, PYTHONHASHSEED="0", PYTHONPATH=python_path()
        )
        # Else it warns whenever black is not installed.
        logging.getLogger("papermill").setLevel(logging.ERROR)
        source = Path(folder, "source.ipynb")
        nbformat.write(notebook, source)
        before = signal.signal(signal.SIGINT, interrupt)
        try:
            executed: NotebookNode = papermill.execute_notebook(
                source,
                to,
                parameters,
                cwd=cwd,
                kernel_manager_class=Kernels,
                # Shutting a kernel down interrupts it, which it would sometimes log as an error.
                extra_arguments=["--IPKernelApp.log_level=CRITICAL"],
                progress_bar=False,
                request_save_on_cell_execute=False,
                stderr_file=sys.stderr,  # where sweeps show their progress
                start_timeout=300,
            )
        finally:
            signal.signal(signal.SIGINT, before)
            if interrupted:
                raise KeyboardInterrupt
    return executed
