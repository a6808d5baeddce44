"""What a row is, which rows are the same, and how each came to be labelled."""
