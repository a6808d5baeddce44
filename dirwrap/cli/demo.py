"""`dirwrap demo`: the paper's toy problem, from fitting to a figure."""

import time
from argparse import Namespace
from collections.abc import Mapping

import jax
import numpy as np
from matplotlib.figure import Figure

from dirwrap import plots
from dirwrap._checks import InputError
from dirwrap.cli import console
from dirwrap.data.atomic import check_destination, replacing
from dirwrap.metrics.baselines import black_box_scores
from dirwrap.toy import toy_problem
from dirwrap.workflows.evaluating import FRACTIONS, RankingQuality, ranking_quality
from dirwrap.wrapper.fitting import fit
from dirwrap.wrapper.scoring import sample_scores, score

_DRAWS = 1000
_PAPER_EPOCHS = 15


def run(options: Namespace) -> int:
    check_destination(options.output)
    figure = Figure(figsize=(13, 3.4), layout="constrained")
    if options.output.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
        raise InputError(f"Cannot write {options.output}; end its name with .png, .svg or .pdf.")
    data_key, paper_key, auto_key, draw_key = jax.random.split(jax.random.key(options.seed), 4)
    train, (x, p, labels) = toy_problem(data_key)
    correct = p.argmax(axis=1) == labels
    console.say(
        f"The black box sorts points into three classes, and is {correct.mean():.1%} right on "
        f"{len(labels):,} test rows. It is confidently wrong on a cluster that it has never seen. "
        'Two wrappers now learn which answers to reject: "paper", the published method, and '
        '"auto", the default.'
    )

    progress = console.progress("Fitting paper")
    paper = fit(paper_key, *train, method="paper", epochs=_PAPER_EPOCHS, progress=progress)
    auto = fit(auto_key, *train, progress=console.progress("Fitting auto"))
    jax.block_until_ready(sample_scores(draw_key, paper, x, p, _DRAWS))  # compiles
    start = time.perf_counter()
    sampled = np.asarray(sample_scores(draw_key, paper, x, p, _DRAWS).uncertainty)
    rate = _DRAWS * len(labels) / (time.perf_counter() - start)
    print(
        f"The paper's scores took {_DRAWS:,} draws a row, at {rate / 1e6:.1f} million a second.\n"
    )

    uncertainties = {
        "black-box entropy": black_box_scores(p).entropy,
        "paper": sampled,
        "auto": np.asarray(score(auto, x, p).uncertainty),
    }
    _print_rejection({name: ranking_quality(u, correct) for name, u in uncertainties.items()})

    *maps, curves = figure.subplots(1, 4)
    titles = "The black box's own entropy", 'The wrapper "paper"', 'The wrapper "auto"'
    for axes, title, uncertainty in zip(maps, titles, uncertainties.values(), strict=True):
        points = axes.scatter(*x.T, c=uncertainty, s=3, cmap="magma_r", linewidths=0)
        axes.set(title=title, xticks=[], yticks=[])
        figure.colorbar(points, label="uncertainty")
    plots.rejection_curves({name: (u, correct) for name, u in uncertainties.items()}, ax=curves)
    with replacing(options.output) as scratch:
        figure.savefig(scratch, dpi=110)
    print(f"\nWrote {options.output}, which shows where each one is uncertain.")
    return 0


def _print_rejection(qualities: Mapping[str, RankingQuality]) -> None:
    """Print one column for each ranking, and say what the metrics mean."""
    columns = [vars(one) for one in qualities.values()]
    areas = {
        "error_auroc": "Error AUROC (1 is best)",
        "excess_aurc": "Excess AURC (0 is best)",
        "aurc": "AURC (lower is better)",
        "augrc": "AUGRC (lower is better)",
    }
    rows = [
        [f"{name.upper()} at {fraction:.0%} rejected", *(one[name][i] for one in columns)]
        for name in ("nra", "cq", "rq")
        for i, fraction in enumerate(FRACTIONS)
    ]
    rows += [[title, *(one[name] for one in columns)] for name, title in areas.items()]
    console.print_table(["Rejecting by", *qualities], rows)
    console.say(
        "NRA is the accuracy of the accepted rows. CQ is the share of rows that are right and "
        "accepted, or wrong and rejected. RQ is how many times higher the odds of an error are "
        "among the rejected rows than among all. The last four lines cover every share rejected."
    )
