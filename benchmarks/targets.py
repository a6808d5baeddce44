"""The speed and memory targets of everything but the sampler."""

import functools
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score

import dirwrap
from benchmarks.features import KEY, command, commands, problem
from benchmarks.scaling import peak_mb
from benchmarks.timing import Record, in_child, race, seconds

Rows = Iterator[tuple[str, float, str]]
"""What was measured, its value, and its target."""

# Like the executable, this spends no time on collecting garbage.
_IMPORTS = "import gc; gc.disable(); import jax, pandas; gc.freeze()"


def run(*, quick: bool, scale: float) -> list[Record]:
    parts = [_commands(), _scoring(scale), _metrics(scale)]
    if not quick:
        parts += [_training_step(), _fitting(scale)]
    fields = "measure", "value", "target"
    return [dict(zip(fields, row, strict=True)) for part in parts for row in part]


def _commands() -> Rows:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        calls = commands(folder, 1000, 7)
        calls["dirwrap fit"]()
        runs = {
            "score": calls["dirwrap score"],
            "assess": calls["dirwrap assess"],
            "help": functools.partial(command, folder, "--help"),
            "imports": lambda: subprocess.run([sys.executable, "-c", _IMPORTS], check=True),
        }
        times = race(runs, rounds=4)  # its first round fills the cache, and is not counted
        demo = seconds(lambda: command(folder, "demo"))
    yield "dirwrap --help, s", times["help"], "under 0.3"
    yield "dirwrap demo, first run, s", demo, "under 20"
    yield "dirwrap score, 1,000 rows, second run, s", times["score"], "under 1.35"
    yield "dirwrap assess, 1,000 rows, second run, s", times["assess"], "under 2.15"
    yield "importing JAX and pandas alone, s", times["imports"], ""


def _scoring(scale: float) -> Rows:
    x, p, labels = problem(max(int(20_000 * scale), 5000), 10, 384)
    wrapper = dirwrap.fit(KEY, x[:2000], p[:2000], labels[:2000])
    events = []
    jax.monitoring.register_event_duration_secs_listener(lambda name, _, **__: events.append(name))
    for rows in np.geomspace(1, len(x), 50) + np.arange(50):
        dirwrap.score(wrapper, x[: int(rows)], p[: int(rows)])
    compilations = sum(name.endswith("backend_compile_duration") for name in events)
    yield "compilations for 50 row counts", compilations, "at most 8"
    one = race({"row": lambda: dirwrap.score(wrapper, x[:1], p[:1])}, rounds=200)
    yield "score, one warm row, ms", 1000 * one["row"], "under 2"

    floor = np.full_like(p, dirwrap.PAPER_LOG_FLOOR)
    runs = {
        "wrapper": lambda: dirwrap.sample_scores(KEY, wrapper, x, p, 1000).mean.block_until_ready(),
        "kernel": lambda: dirwrap.dirichlet_scores(
            KEY, p, 1000, log_floor=floor
        ).mean.block_until_ready(),
    }
    times = race(runs, rounds=4)
    yield "sample_scores over the fused kernel's rate", times["kernel"] / times["wrapper"], "0.7"


def _training_step() -> Rows:
    """The paper's training against the same in PyTorch. Our time includes all the rest of `fit`."""
    import torch

    x, p, labels = problem(1137, 10, 384)  # four batches, once a tenth is held out
    layers = [
        layer for n in (384, 40, 40, 40) for layer in (torch.nn.Linear(n, 40), torch.nn.ReLU())
    ]
    network = torch.nn.Sequential(*layers, torch.nn.Linear(40, 1))
    torch.nn.init.constant_(network[-1].bias, np.log(0.01))
    optimiser = torch.optim.Adam(network.parameters())

    def torch_steps() -> None:
        for batch in zip(
            *(torch.as_tensor(one[:1024]).split(256) for one in (x, p, labels)), strict=True
        ):
            beta = network(batch[0]).sigmoid()
            # PyTorch's gamma sampler has the same floor.
            gammas = torch._standard_gamma((beta * batch[1])[..., None].expand(-1, -1, 1000))
            mean = (gammas / gammas.sum(1, keepdim=True)).mean(2)
            optimiser.zero_grad()
            (0.01 * beta - mean.gather(1, batch[2][:, None]).log()).mean().backward()
            optimiser.step()

    fit = functools.partial(dirwrap.fit, KEY, x, p, labels, method="paper", epochs=10)
    times = race({"ours": fit, "torch": torch_steps}, rounds=4)
    yield "paper training step, speed over PyTorch's", 10 * times["torch"] / times["ours"], "10"


def _fitting(scale: float) -> Rows:
    """The default fit against a probe: a cross-validated logistic regression on the same inputs."""
    for classes in 2, 10:
        ours, probe = (
            in_child("targets.fit_once", rows=int(30_000 * scale), classes=classes, probe=flag)
            for flag in (False, True)
        )
        name = f"fit, 30,000 × 384, {classes} classes"
        yield f"{name}, first call, s", ours["seconds"], ""
        yield f"{name}, speed over the probe's", probe["seconds"] / ours["seconds"], "2"
        yield f"{name}, excess AURC over the probe's", ours["area"] / probe["area"], "at most 1"
    many = in_child("targets.fit_once", rows=int(10_000 * scale), classes=1000, probe=False)
    yield "fit, 10,000 rows × 1,000 classes, peak MB", many["peak_mb"], "under 4000"


def fit_once(rows: int, classes: int, probe: bool) -> Record:
    """Fit a wrapper or a probe in this process, and measure its ranking of errors on new rows."""
    warnings.simplefilter("ignore")
    (x, p, labels), test = problem(rows, classes, 384), problem(10_000, classes, 384, seed=1)
    predicted, models = test[1].argmax(axis=1), []
    if probe:
        train, new = (np.column_stack([a, np.log(b + 1e-9) / 2]) for a, b in ((x, p), test[:2]))
        taken = seconds(lambda: models.append(LogisticRegressionCV().fit(train, labels)))
        uncertainty = 1 - models[0].predict_proba(new)[np.arange(len(new)), predicted]
    else:
        taken = seconds(lambda: models.append(dirwrap.fit(KEY, x, p, labels)))
        uncertainty = dirwrap.score(models[0], *test[:2]).uncertainty
    area = dirwrap.excess_aurc(uncertainty, predicted == test[2])
    return {"seconds": taken, "area": area, "peak_mb": peak_mb()}


def _metrics(scale: float) -> Rows:
    uncertainty, noise = np.random.default_rng(0).random((2, int(10**7 * scale)))
    correct = noise > uncertainty / 2
    runs = {
        "ours": lambda: dirwrap.rejection_metrics(uncertainty, correct),
        "sklearn": lambda: roc_auc_score(correct, uncertainty),
    }
    times = race(runs, rounds=3)
    yield (
        "rejection_metrics, 10 million rows, speed over roc_auc_score's",
        times["sklearn"] / times["ours"],
        "1",
    )
