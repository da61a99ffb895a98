"""Oracles, tables of cases and other helpers that several tests share."""
