"""The dispatcher's HTTP port: the dashboard, metrics and health."""

from dispatcher.web.app import serve_web
from dispatcher.web.pages.sign_in import sign_in_link

__all__ = ["serve_web", "sign_in_link"]
