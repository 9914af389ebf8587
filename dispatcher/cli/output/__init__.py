"""What the commands print: tables, JSON, progress and pods' output."""
