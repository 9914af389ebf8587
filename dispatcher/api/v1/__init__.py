"""Generated from proto/ by scripts/generate_api.py. Do not edit."""
