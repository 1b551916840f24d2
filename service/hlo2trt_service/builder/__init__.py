"""Runs the compiler in a killable child of a warm parent. Knows no HTTP and no database."""
