"""Executors that store and process partitions, on local disk or on a Dask cluster, and the shuffle of sorted runs."""
