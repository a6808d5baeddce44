"""Run notebooks from top to bottom, and write them with their outputs to a folder."""

import argparse
import os
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from traitlets.config import Config

# These switch off the progress bars of downloads, and a warning from the debugger of older kernels.
_QUIET = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "PYDEVD_DISABLE_FILE_VALIDATION": "1"}


def run(path: Path) -> nbformat.NotebookNode:
    """The notebook with new outputs, and with nothing else that depends on the machine."""
    notebook = nbformat.read(path, as_version=4)
    # The files that a notebook saves are examples, and should not end up beside it.
    with tempfile.TemporaryDirectory() as folder:
        client = NotebookClient(
            notebook,
            config=Config(KernelManager={"transport": "ipc", "ip": f"{folder}/kernel"}),
            coalesce_streams=True,
            record_timing=False,
            store_widget_state=False,
        )
        client.execute(cwd=folder, env=os.environ | _QUIET)
    notebook.metadata.language_info = {"name": "python"}
    return notebook


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="+", type=Path)
    parser.add_argument("--output", required=True, type=Path, help="the folder to write to")
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    for path in arguments.notebooks:
        print(f"Running {path}", flush=True)
        nbformat.write(run(path), arguments.output / path.name)


if __name__ == "__main__":
    main()
