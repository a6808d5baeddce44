"""Reading and writing: wrappers, arrays and tables."""
