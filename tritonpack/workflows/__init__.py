"""One module per job that joins models, engines, repositories, stores and endpoints."""
