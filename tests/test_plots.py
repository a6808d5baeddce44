import numpy as np
import pytest
from matplotlib.figure import Figure

import dirwrap
from dirwrap import plots


@pytest.fixture
def ax():
    return Figure().subplots()


def names_on(ax):
    return [tick.get_text() for tick in ax.get_yticklabels()]


def test_intervals_are_the_posteriors_and_unpredicted_classes_are_left_out(ax):
    classes = dirwrap.assess_classes([2] * 10, None, [2] * 8 + [0] * 2)
    assert plots.class_accuracy(classes, ["a", "b", "c"], ax=ax) is ax
    assert names_on(ax) == ["c"]
    (segment,) = ax.collections[0].get_segments()
    np.testing.assert_allclose(segment[:, 0], [0.482, 0.940], atol=1e-3)


def test_of_many_classes_the_extreme_ones_are_shown(ax):
    predicted = np.arange(1000)
    classes = dirwrap.assess_classes(predicted, predicted / 1000, predicted)
    plots.class_bias(classes, most=3, ax=ax)
    assert names_on(ax) == ["999", "998", "997"]
    assert ax.get_title() == "The 3 most overconfident of 1,000 classes"


def test_names_are_never_mathematics_and_never_hidden(ax):
    names = ["$\\oops{$", "_private", "a\0b"]
    plots.rejection_curves(dict.fromkeys(names, ([1, 2], [1, 1])), metric="rq", ax=ax)
    ax.figure.draw_without_rendering()
    shown = [text.get_text() for text in ax.get_legend().get_texts()]
    assert shown == [r"\$\oops{\$", "_private", r"a\x00b"]


def test_a_certain_draw_lies_at_its_class(ax):
    plots.simplex(np.eye(3), ax=ax)
    corners = [text.get_position() for text in ax.texts]
    np.testing.assert_allclose(ax.collections[0].get_offsets(), corners, atol=0.08)


@pytest.mark.parametrize(
    ("plot", "arguments", "message"),
    [
        (plots.simplex, [np.eye(4)], "4 classes"),
        (plots.simplex, [np.eye(3), ["a"]], "names has 1"),
        (plots.class_bias, [dirwrap.assess_classes([0, 1], None, [0, 1])], "confidence"),
        (plots.uncertainty_by_class, [[0.5], [2], ["a", "b"]], "from 0 to 1"),
    ],
)
def test_bad_input_is_named(ax, plot, arguments, message):
    with pytest.raises(dirwrap.InputError, match=message):
        plot(*arguments, ax=ax)
