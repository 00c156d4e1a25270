"""The AgentProvider implementation for Claude Code."""
