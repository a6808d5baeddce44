"""`dirwrap certify`."""

from argparse import Namespace

import numpy as np

from dirwrap._checks import InputError
from dirwrap.cli import console, opening
from dirwrap.files.dataset import Inputs
from dirwrap.files.rows import chosen_actively
from dirwrap.wrapper.certification import certify, trained_on
from dirwrap.wrapper.model import Wrapper


def run(options: Namespace) -> None:
    output = options.output or options.model
    opening.check_output(output, options, may_replace="model")
    wrapper, dataset = opening.open_with_model(options)
    rows = dataset.labelled(console.progress("Embedding"))
    usable = rows.take(random_rows(rows))
    if skipped := len(rows.labels) - len(usable.labels):
        console.note(f"{skipped:,} rows that next chose actively are left out.")
    opening.save_model(certify_rows(wrapper, usable, options), dataset, output)


def random_rows(rows: Inputs) -> np.ndarray:
    """The positions of the rows that may certify."""
    positions = np.flatnonzero(~chosen_actively(rows.marks))
    if not len(positions):
        raise InputError(
            "Every labelled row was chosen actively, which would void a certificate; label rows "
            "from dirwrap next --strategy uniform."
        )
    return positions


def certify_rows(wrapper: Wrapper, rows: Inputs, options: Namespace) -> Wrapper:
    """Set the threshold, and say what it promises."""
    known = trained_on(wrapper, *rows[:2]).sum()
    wrapper, certificate = certify(
        wrapper,
        *rows[:3],
        max_risk=options.max_risk,
        delta=options.delta,
        like_training=options.command == "fit",
    )
    if known:
        console.note(f"{known:,} rows that the wrapper was trained on are left out.")
    count, risk = len(rows.labels) - known, f"{100 * options.max_risk:g}%"
    if certificate.coverage:
        print(
            f"Certified on {count:,} rows: with probability {100 * (1 - options.delta):g}%, the "
            f"error among accepted rows is at most {risk}.\nThe threshold, "
            f"{wrapper.threshold:.4g}, accepts {certificate.coverage:.1%} of these rows."
        )
        return wrapper
    print(f"{count:,} rows certify no threshold at {risk} error, so every row will be rejected.")
    if certificate.lowest_risk:
        print(f"The lowest risk that they certify is about {certificate.lowest_risk:.1%}.")
    if certificate.labels_needed:
        print(f"About {certificate.labels_needed:,} such rows would certify {risk}.")
    else:
        print("More labels are unlikely to help: even the most certain rows are wrong too often.")
    return wrapper
