"""Implementations of `AgentProvider`. Only `registry` imports a concrete provider."""
