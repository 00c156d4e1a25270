"""The error codes of `--json` output and stored problems. A released code is never renamed."""

from enum import Enum, StrEnum, auto


class ErrorScope(Enum):
    """The narrowest set of tasks that an error prevents from running."""

    TASK = auto()
    REPOSITORY = auto()
    ACCOUNT = auto()
    GLOBAL = auto()


class ErrorCode(StrEnum):
    """A stable identifier of an error. Each value equals the member's name."""

    @staticmethod
    def _generate_next_value_(name: str, *_: object) -> str:
        return name

    AGENT_FILE_INVALID = auto()
    AGENT_HOOK_FAILED = auto()
    AGENT_HOOK_STALE = auto()
    AGENT_NOT_FOUND = auto()
    AUTH_RECONNECT_CANCELED = auto()
    AUTH_RECONNECT_FAILED = auto()
    AUTH_TOKEN_EXPIRED = auto()
    AUTH_TOKEN_FORMAT_CHANGED = auto()
    AUTH_TOKEN_MISSING = auto()
    AUTOSTART_FAILED = auto()
    AWAITING_APPROVAL = auto()
    BASE_BRANCH_NOT_FOUND = auto()
    BASE_REWRITTEN = auto()
    BILLING_SUSPECTED = auto()
    BRANCH_CHANGED = auto()
    BRANCH_IN_USE = auto()
    CHECK_FAILED = auto()
    CLAUDE_NOT_FOUND = auto()
    CLAUDE_TOO_OLD = auto()
    COLLECTION_FAILED = auto()
    CONFIG_INVALID = auto()
    CONFIG_NOT_FOUND = auto()
    CONFIG_RELOAD_PRESERVED = auto()
    CONFIG_TOO_SMALL = auto()
    CONFIG_WRITE_FAILED = auto()
    CONTAINER_KILLED = auto()
    CONTAINER_RUNTIME_ERROR = auto()
    CONTAINER_RUNTIME_NOT_FOUND = auto()
    CONTAINER_RUNTIME_UNAVAILABLE = auto()
    COPY_FAILED = auto()
    DAEMON_ALREADY_RUNNING = auto()
    DAEMON_DEGRADED = auto()
    DAEMON_NOT_RUNNING = auto()
    DAEMON_RELOAD_FAILED = auto()
    DAEMON_SPAWN_FAILED = auto()
    DATA_INVALID = auto()
    DISK_FULL = auto()
    DISK_LIMIT_EXCEEDED = auto()
    EXTRA_USAGE_NOT_AGREED = auto()
    FORGE_SIGNED_OUT = auto()
    FORGE_UNREACHABLE = auto()
    GITHUB_FAILED = auto()
    GITHUB_FORBIDDEN = auto()
    GITHUB_NOT_FOUND = auto()
    GITHUB_RATE_LIMITED = auto()
    GITHUB_REFUSED = auto()
    GITHUB_SIGNED_OUT = auto()
    GITHUB_UNREACHABLE = auto()
    GIT_FAILED = auto()
    GIT_NOT_FOUND = auto()
    HOOK_FAILED = auto()
    IMAGE_BUILD_FAILED = auto()
    INTERRUPTED = auto()
    INVALID_ARGUMENT = auto()
    JUNIT_INVALID = auto()
    KEYRING_UNAVAILABLE = auto()
    LOGS_INVALID_FILTER = auto()
    MODEL_NOT_FOUND = auto()
    NEEDS_YOU = auto()
    NOT_GIT_REPO = auto()
    NO_DISPLAY = auto()
    NO_EDITOR = auto()
    NO_NOTIFICATIONS = auto()
    NO_PLAN_QUOTA = auto()
    NO_REMOTE = auto()
    NO_WORKERS = auto()
    OLD_DAEMON_RUNNING = auto()
    ONBOARD_CANCELED = auto()
    ONBOARD_ROLLBACK_FAILED = auto()
    PREPARE_FAILED = auto()
    PROVIDER_REFUSED = auto()
    PROVIDER_UNREACHABLE = auto()
    PROXY_INVALID = auto()
    PUSH_REJECTED = auto()
    QT_LIBRARY_MISSING = auto()
    QUEUE_ADD_INVALID_MODE = auto()
    QUEUE_ADD_TARGET_INVALID = auto()
    QUEUE_ADD_TEMPLATE_NOT_FOUND = auto()
    QUEUE_ADD_TIMEOUT_INVALID = auto()
    QUEUE_CONFIRMATION_REQUIRED = auto()
    QUEUE_CORRUPT = auto()
    QUEUE_EMPTY = auto()
    QUEUE_INVALID_POSITION = auto()
    QUEUE_TASK_NOT_FOUND = auto()
    QUEUE_TASK_STARTED = auto()
    QUEUE_WRITE_FAILED = auto()
    QUOTA_EXHAUSTED = auto()
    REMOTE_FAILED = auto()
    REPOSITORY_BUSY = auto()
    REPOSITORY_EXISTS = auto()
    REPOSITORY_HELD = auto()
    REPOSITORY_MISMATCH = auto()
    REPOSITORY_MISSING = auto()
    REPOSITORY_NOT_FOUND = auto()
    REPOSITORY_STANDING = auto()
    REPOSITORY_UNTRIED = auto()
    RESULTS_NOT_FOUND = auto()
    RESULT_REFUSED = auto()
    RESULT_WRITE_FAILED = auto()
    REVIEW_BUSY = auto()
    REVIEW_CHANGED = auto()
    REVIEW_CLOSED = auto()
    REVIEW_NOT_RESTORABLE = auto()
    ROOM_ENCRYPTED = auto()
    ROOM_MUTED = auto()
    ROOM_NOT_JOINED = auto()
    ROOM_PUBLIC = auto()
    ROOM_REFUSED = auto()
    ROOM_REMOVED = auto()
    ROOM_REPLACED = auto()
    ROOM_SIGNED_OUT = auto()
    ROOM_STALLED = auto()
    ROOM_UNREACHABLE = auto()
    RUN_FAILED = auto()
    RUN_GET_FAILED = auto()
    RUN_NOT_A_CHECK = auto()
    RUN_NOT_PORTABLE = auto()
    SANDBOX_BUSY = auto()
    SANDBOX_SIGNED_OUT = auto()
    SCAN_FAILED = auto()
    SECRET_FOUND = auto()
    SECRET_MISSING = auto()
    SERVICE_ENABLE_FAILED = auto()
    SERVICE_FAILED = auto()
    SERVICE_INSTALL_CONFIRMATION_REQUIRED = auto()
    SERVICE_INSTALL_FAILED = auto()
    SERVICE_INSTALL_UNSUPPORTED_PLATFORM = auto()
    SERVICE_START_FAILED = auto()
    SERVICE_UNINSTALL_FAILED = auto()
    SIGN_IN_EXPIRING = auto()
    SLASH_COMMAND_FAILED = auto()
    SSH_NOT_FOUND = auto()
    STATE_DIR_PERMISSION_DENIED = auto()
    STEP_FAILED = auto()
    TASK_ALREADY_QUEUED = auto()
    TASK_AMBIGUOUS = auto()
    TASK_BLOCKED = auto()
    TASK_EXECUTION_FAILED = auto()
    TASK_NOT_FOUND = auto()
    TASK_NOT_NEXT = auto()
    TASK_OOM_KILLED = auto()
    TASK_OUTPUT_NOT_FOUND = auto()
    TASK_PARTIAL_OUTPUT_NOT_FOUND = auto()
    TASK_TIMEOUT = auto()
    TURN_FAILED = auto()
    TURN_WITHHELD = auto()
    UNEXPECTED_ERROR = auto()
    UNFILTERED_CONTENT = auto()
    UNINSTALL_CONFIRMATION_REQUIRED = auto()
    UNINSTALL_FAILED = auto()
    UNKNOWN_COMMAND = auto()
    VARIABLE_MISSING = auto()
    WORKER_BUSY = auto()
    WORKER_LOST = auto()
    WORKER_NOT_FOUND = auto()
    WORKER_UNFIT = auto()
    WORKER_UNREACHABLE = auto()
    WSL_FAILED = auto()

    # The `reason` values of failed decision steps. A command that requires a dispatch raises them.
    FIVE_HOUR_NEEDED = auto()
    LIMIT_REACHED = auto()
    MODEL_QUOTA_NEEDED = auto()
    NEAR_CEILING = auto()
    NEAR_PAID_USAGE = auto()
    NO_READING = auto()
    NO_WEEKLY_WINDOW = auto()
    ON_BATTERY = auto()
    OUTSIDE_IDLE_HOURS = auto()
    QUEUE_PAUSED = auto()
    QUOTA_NEEDED = auto()
    RESERVE_REACHED = auto()
    SAVED_FOR_LATER = auto()
    STALE_READING = auto()
    USER_AT_WORK = auto()

    # This code is no longer raised, but a stored review can contain it.
    ACTION_GIT_PUSH_FAILED = auto()

    @property
    def exit_code(self) -> int:
        """The CLI's exit code: 2 if no engine is running, 3 if setup is required, otherwise 1."""
        return 2 if self is ErrorCode.DAEMON_NOT_RUNNING else 3 if self in _SETUP_CODES else 1

    @property
    def scope(self) -> ErrorScope:
        """The default scope. A `RepositoryError` narrows any code to its repository."""
        if self in _TASK_CODES:
            return ErrorScope.TASK
        if self in _REPOSITORY_CODES:
            return ErrorScope.REPOSITORY
        return ErrorScope.ACCOUNT if self in _ACCOUNT_CODES else ErrorScope.GLOBAL


# The provider's CLI is missing, outdated or logged out, so usage cannot be read.
PROVIDER_SETUP_CODES = (
    ErrorCode.AUTH_RECONNECT_CANCELED,
    ErrorCode.AUTH_RECONNECT_FAILED,
    ErrorCode.AUTH_TOKEN_EXPIRED,
    ErrorCode.AUTH_TOKEN_FORMAT_CHANGED,
    ErrorCode.AUTH_TOKEN_MISSING,
    ErrorCode.CLAUDE_NOT_FOUND,
    ErrorCode.CLAUDE_TOO_OLD,
)
_SETUP_CODES = (
    *PROVIDER_SETUP_CODES,
    ErrorCode.CONFIG_INVALID,
    ErrorCode.CONFIG_NOT_FOUND,
    ErrorCode.SANDBOX_SIGNED_OUT,
)
_TASK_CODES = (
    ErrorCode.AWAITING_APPROVAL,
    ErrorCode.BASE_BRANCH_NOT_FOUND,
    ErrorCode.COLLECTION_FAILED,
    ErrorCode.CONTAINER_KILLED,
    ErrorCode.RESULTS_NOT_FOUND,
    ErrorCode.RESULT_REFUSED,
    ErrorCode.TASK_BLOCKED,
)
_REPOSITORY_CODES = (
    ErrorCode.CHECK_FAILED,
    ErrorCode.COPY_FAILED,
    ErrorCode.GIT_FAILED,
    ErrorCode.NOT_GIT_REPO,
    ErrorCode.PREPARE_FAILED,
    ErrorCode.REPOSITORY_HELD,
    ErrorCode.REPOSITORY_MISSING,
    ErrorCode.REPOSITORY_UNTRIED,
    ErrorCode.SECRET_MISSING,
    ErrorCode.SERVICE_FAILED,
    ErrorCode.STEP_FAILED,
    ErrorCode.VARIABLE_MISSING,
)
_ACCOUNT_CODES = (
    *PROVIDER_SETUP_CODES,
    ErrorCode.BILLING_SUSPECTED,
    ErrorCode.EXTRA_USAGE_NOT_AGREED,
    ErrorCode.MODEL_NOT_FOUND,
    ErrorCode.NO_PLAN_QUOTA,
    ErrorCode.PROVIDER_REFUSED,
    ErrorCode.PROVIDER_UNREACHABLE,
    ErrorCode.QUOTA_EXHAUSTED,
    ErrorCode.SANDBOX_SIGNED_OUT,
)
