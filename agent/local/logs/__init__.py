"""Reading and pruning the log files of local pods."""
