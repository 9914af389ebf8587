"""Turns values into what pages show, such as charts, maps and coloured logs. It handles no request."""
