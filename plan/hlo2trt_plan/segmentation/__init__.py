"""Clusters ops by backend into closed segments."""
