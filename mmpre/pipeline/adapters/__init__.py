"""Streams and recipes in other libraries' terms: seqio and CLU."""
