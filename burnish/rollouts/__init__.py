"""Running a program: every model call is reserved, sent once, stored and judged for faults."""
