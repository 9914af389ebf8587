"""The dashboard in the system's Chromium. This is a package so that its tests share one browser."""
