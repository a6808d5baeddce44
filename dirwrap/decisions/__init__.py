"""What a wrapper does with a row, the certificates that back it, and the checks that they hold."""
