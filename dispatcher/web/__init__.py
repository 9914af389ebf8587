"""The dispatcher's HTTP port."""

from dispatcher.web.app import serve_web

__all__ = ["serve_web"]
