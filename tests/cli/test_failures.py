import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

# The real entry point, on a command that stalls in the middle of its output.
STALLING = """
import signal, sys, time, types
from dirwrap.cli import console_main
from dirwrap.data.atomic import replacing

def run(options):
    with replacing(options.output) as scratch:
        scratch.write_text("half")
        print("writing", flush=True)
        time.sleep(60)

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
sys.modules["dirwrap.cli.demo"] = types.SimpleNamespace(run=run)
console_main()
"""


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_the_folder_as_it_was(tmp_path, number):
    (output := tmp_path / "out.png").write_text("precious")
    with subprocess.Popen(
        [sys.executable, "-c", STALLING, "demo", "-o", output],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert (process.stderr.read(), process.wait()) == (b"dirwrap: interrupted\n", 130)
    assert {path: path.read_text() for path in tmp_path.iterdir()} == {output: "precious"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("assess absent.csv", "absent.csv: No such file or directory."),
        ("score in.csv m -o out.csv", "give the file that fit wrote, and then the table"),
        ("assess cut.xlsx", "cut.xlsx: It cannot be read"),
        ("assess lists.jsonl", "name the classes in the lists' order with --classes"),
        ("fit in.csv -o m --embeddings in.csv", "Its embeddings, in.csv, cannot be read"),
        ("fit in.csv -o m --features Label", "The label is among the features"),
        ("fit in.csv -o m --embeddings wide.npy", "8,193 features; the limit is 8,192"),
        ("fit many.npz -o m", "10,001 classes; the limit is 5,000"),
        ("assess many.npz", "10,001 classes; the limit is 10,000"),
    ],
)
def test_a_failure_is_one_line_that_names_the_cause(run, line, message):
    Path("in.csv").write_text("prediction,label\n0,1\n1,1\n")
    Path("lists.jsonl").write_text('{"prediction": [0.1, 0.9], "label": "a"}')
    np.save("wide", np.zeros((2, 8193)))
    np.savez("many", predictions=[0, 10_000], labels=[0, 0])
    with zipfile.ZipFile("cut.xlsx", "w") as archive:
        archive.writestr("[Content_Types].xml", "<Types")
    status, out, err = run(line)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err
