"""The figures of Ji et al.'s poster, "Bayesian Evaluation of Black-Box Classifiers" (2019)."""

from collections.abc import Sequence

import jax
import numpy as np
from matplotlib.figure import Figure

import dirwrap
from experiments.predictions import Predictions, class_names, load_all, parser

STRATEGIES = ("auto", "thompson", "random")
TARGETS = ("least_accurate", "most_biased")
FEW_LABELS = (100, 1000)
CANDIDATES = 5


def reliability(pool: Predictions) -> Figure:
    """The posterior narrows as labels are revealed in a random order."""
    total = len(pool.labels)
    counts = [*(count for count in FEW_LABELS if count < total), total]
    turn = np.random.default_rng(0).permutation(total)
    figure = Figure((4.2 * len(counts), 4), layout="constrained")
    for ax, count in zip(figure.subplots(1, len(counts), squeeze=False)[0], counts, strict=True):
        diagram = dirwrap.reliability_diagram(*pool[:2], np.where(turn < count, pool.labels, -1))
        dirwrap.plots.reliability(diagram, ax=ax).set_title(f"{count:,} labels")
    return figure


def classwise(pool: Predictions, names: Sequence[str] | None) -> Figure:
    classes = dirwrap.assess_classes(*pool)
    figure = Figure((11, 5), layout="constrained")
    left, right = figure.subplots(1, 2)
    dirwrap.plots.class_accuracy(classes, names, ax=left)
    dirwrap.plots.class_bias(classes, names, ax=right)
    return figure


def extremes(pool: Predictions, names: Sequence[str] | None) -> Figure:
    """The classes that are likeliest to be the most extreme."""
    classes = dirwrap.assess_classes(*pool)
    accuracy, bias = (
        dirwrap.rank_groups(jax.random.key(0), posterior, among=classes.rows > 0)
        for posterior in (classes.accuracy, classes.bias)
    )
    chances = {
        "least accurate": accuracy.lowest,
        "most accurate": accuracy.highest,
        "most biased": bias.highest,
    }
    figure = Figure((12, 2.6), layout="constrained")
    for ax, (title, chance) in zip(figure.subplots(1, 3), chances.items(), strict=True):
        top = np.argsort(chance)[-CANDIDATES:]
        bars = ax.barh([str(c if names is None else names[c]) for c in top], chance[top])
        ax.bar_label(bars, fmt="%.2f", padding=2)
        ax.set(xlabel=f"Probability of being the {title}", xlim=(0, 1.15))
    return figure


def success(pool: Predictions, budget: int, runs: int) -> Figure:
    size = {"budget": min(budget, len(pool.labels)), "num_runs": runs}
    figure = Figure((11, 3.8), layout="constrained")
    for ax, target in zip(figure.subplots(1, 2), TARGETS, strict=True):
        simulations = {
            strategy: dirwrap.simulate_labelling(
                jax.random.key(0), *pool, target=target, strategy=strategy, **size
            )
            for strategy in STRATEGIES
        }
        title = f"Finding the {target.replace('_', ' ')} class, {runs} runs"
        dirwrap.plots.labelling_success(simulations, ax=ax).set_title(title)
    return figure


def main(arguments: list[str] | None = None) -> None:
    options = parser(__doc__)
    options.set_defaults(files=["*_ji*"])
    options.add_argument("--runs", type=int, default=100)
    options.add_argument("--budget", type=int, default=20_000, help="the most labels in a run")
    args = options.parse_args(arguments)
    figures = {
        "reliability": lambda pool, _: reliability(pool),
        "classwise": classwise,
        "extremes": extremes,
        "success": lambda pool, _: success(pool, args.budget, args.runs),
    }
    if args.only not in (None, *figures):
        options.error(f"there is no figure {args.only}; choose from {', '.join(figures)}")
    args.out.mkdir(parents=True, exist_ok=True)
    for name, pool in load_all(args.data, args.files).items():
        names = class_names(args.data, name)
        for kind in [args.only] if args.only else figures:
            figures[kind](pool, names).savefig(path := args.out / f"{name}_{kind}.png", dpi=120)
            print(path)


if __name__ == "__main__":
    main()
