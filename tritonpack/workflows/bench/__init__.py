"""`bench`: sweep the load on a served model, and report on it."""
