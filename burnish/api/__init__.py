"""The functions that users call, and that the command line is built on."""
