"""The kinds whose pods cannot be read off a template and a count, with one module for each operator."""
