"""The shard store: the ingested tables of a run, and each product's catalog of them."""
