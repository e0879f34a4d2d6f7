"""Runs that outlive their connections, and the readers who follow them. No HTTP here."""
