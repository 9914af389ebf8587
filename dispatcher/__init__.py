"""A batch dispatcher for many clusters. Programs use `dispatcher.client`; all else is internal."""
