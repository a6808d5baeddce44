"""A fixture for tests that fit many small wrappers, whose time goes mostly to compiling."""

import pytest

from dirwrap import _chunks


@pytest.fixture(autouse=True, scope="module")
def one_chunk_length():
    """Score in chunks of one length, so that a wrapper compiles once and not up to four times.

    The tests of `score` itself cover the other lengths.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_chunks, "_SIZES", (512, 512))
        yield
