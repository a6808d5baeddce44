"""One public function for each command, from a table to a typed result."""
