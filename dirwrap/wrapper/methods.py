"""The two ways to fit."""

from dirwrap.wrapper import paper
from dirwrap.wrapper.auto import training as auto
from dirwrap.wrapper.model import MethodName
from dirwrap.wrapper.training import Method

METHODS: dict[MethodName, Method] = {
    "auto": Method(
        auto.train, auto.most_student_rows, None, needs_features=False, reads_unmapped=True
    ),
    "paper": Method(paper.train, lambda _: 0, 1000, needs_features=True, reads_unmapped=False),
}
