"""Signing on in Chromium. This is a package so that its browser is closed before other tests run."""
