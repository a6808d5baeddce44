"""`python -m dirwrap`."""

from dirwrap.cli import console_main

if __name__ == "__main__":
    console_main()
