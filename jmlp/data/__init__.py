"""Reading and checking users' arrays, on the host."""
