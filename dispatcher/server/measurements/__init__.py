"""What pods really use. Reports stay in memory: only a failed GPU or an idle job ever reaches the engine."""
