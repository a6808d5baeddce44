from tests.one_chunk_length import one_chunk_length  # noqa: F401
