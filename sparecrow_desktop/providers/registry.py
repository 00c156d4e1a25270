"""Maps provider ids to implementations."""

from sparecrow_desktop.domain.account import DEFAULT_ACCOUNT, ProviderId
from sparecrow_desktop.providers.claude.provider import ClaudeProvider
from sparecrow_desktop.providers.protocol import AgentProvider

_PROVIDERS: tuple[AgentProvider, ...] = (ClaudeProvider(),)


def list_providers() -> tuple[AgentProvider, ...]:
    return _PROVIDERS


def get_provider(provider_id: ProviderId = DEFAULT_ACCOUNT.provider_id) -> AgentProvider:
    return {provider.id: provider for provider in _PROVIDERS}[provider_id]
