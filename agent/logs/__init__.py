"""Pods' output: what a backend provides, and how that reaches the dispatcher."""
