"""Fitting and predicting on a Dask cluster. Every module here imports Dask."""
