"""Per-account usage polling, cost metering and sandbox login."""
