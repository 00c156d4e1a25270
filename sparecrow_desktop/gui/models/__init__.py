"""Widget-independent view models: actions, display text, menu data and the service adapter."""
