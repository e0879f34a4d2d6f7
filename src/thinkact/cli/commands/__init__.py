"""One module for each command, found by listing this folder.

A module has an `app`: `typer.Typer()` for a command, `typer.Typer(name=...)` for a group.
All of them are imported for `--help`, so they import the library inside their functions.
A command fails by raising a `ThinkactError`, and sets another exit code with `typer.Exit`.
"""
