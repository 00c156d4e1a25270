# The worker side of a remote run. The client sends it to the stdin of a POSIX sh; it is never installed.
# Each later stdin line calls functions of this script. A protocol message is a line that starts with
# $marker, which is unique to the connection; all other stdout and stderr data is the command's output.
# Files under $base_directory persist between releases, so their names and contents must stay compatible.

send_message() { printf '%s%s\n' "$marker" "$*"; }

abort_run() {
    release_locks
    send_message refused "$(printf '%s' "$*" | tr '\n' ' ')"
    exit_session
}

# A non-interactive shell reads no profile, so most toolchains are missing from its PATH.
extend_path() {
    nvm_directory=
    [ -d "$HOME/.nvm" ] && nvm_directory=$(ls -dt "$HOME"/.nvm/versions/node/*/bin 2>/dev/null | head -n 1)
    for directory in "$HOME/.local/bin" "$HOME/.cargo/bin" "$HOME/.volta/bin" "$HOME/.bun/bin" \
        "$HOME/.local/share/pnpm" "$HOME/Library/pnpm" "$HOME/.local/share/mise/shims" \
        "$HOME/.asdf/shims" "$HOME/.dotnet" "$HOME/go/bin" "$nvm_directory" /usr/local/go/bin \
        /opt/homebrew/bin /usr/local/bin; do
        [ -d "$directory" ] && PATH=$PATH:$directory
    done
    [ -f "$base_directory/env" ] && { set -a; . "$base_directory/env" </dev/null >&2; set +a; }
}

# A lock is a hard link to its owner's $owner_file: macOS has no flock(1), and link(2) is atomic.
is_locked() {
    { read -r owner_pid owner_boot_id owner_id <"$1"; } 2>/dev/null || return 1
    [ "$owner_boot_id" = "$boot_id" ] || return 1
    kill -s 0 -- "-$owner_pid" 2>/dev/null || kill -s 0 "$owner_pid" 2>/dev/null
}

acquire_lock() {
    ln "$owner_file" "$1" 2>/dev/null && return
    owner_id=
    is_locked "$1" && return 1
    # A power failure can leave an empty lock file; its inode number then identifies it.
    [ -e "$1" ] && [ ! -s "$1" ] && owner_id=empty$(ls -i "$1" | tr -cd 0-9)
    # mkdir is atomic, so only one of the sessions that detect a stale lock removes it.
    [ -n "$owner_id" ] && mkdir "$1.broken-$owner_id" 2>/dev/null && rm -f "$1"
    ln "$owner_file" "$1" 2>/dev/null
}

release_locks() {
    [ -z "$owner_file" ] ||
        rm -f ${workspace:+"$workspace.lock"} ${slot_lock:+"$slot_lock"} "$owner_file" "$owner_file.heartbeat"
    owner_file= workspace= slot_lock=
}

# sshd gives each session its own process group, so killing the group also kills orphaned processes.
exit_session() {
    kill -s KILL -- "-$$" 2>/dev/null
    kill -s KILL $monitor_pids 2>/dev/null
    exit 0
}

# Prints the pids of all descendants, including those in other process groups (browsers, timeout(1)).
list_descendants() {
    ps -A -o pid= -o ppid= 2>/dev/null | awk -v root="$$" '
        { parent[$1] = $2 }
        END { for (pid in parent) {
            for (ancestor = parent[pid]; ancestor in parent && ancestor != root && ancestor > 1;)
                ancestor = parent[ancestor]
            if (ancestor == root) print pid
        } }'
}

cancel_run() {
    trap '' TERM
    : >"$owner_file.stopping"
    descendant_pids=$(list_descendants)
    kill -s TERM -- "-$$" $descendant_pids 2>/dev/null
    sleep 2
    subshell_pid=$(exec sh -c 'echo $PPID')
    for pid in $descendant_pids; do [ "$pid" = "$subshell_pid" ] || kill -s KILL "$pid" 2>/dev/null; done
    # The locks expire with the process group, so no run claims a workspace that is still being written.
    rm -f "$owner_file" "$owner_file.heartbeat" "$owner_file.stopping"
    exit_session
}

# Closing an ssh session without a TTY does not terminate its command, so monitor_stdin and
# monitor_heartbeats call cancel_run.
monitor_stdin() {
    while read -r input_line && [ "$input_line" = heartbeat ]; do : >"$owner_file.heartbeat"; done
    cancel_run
}

monitor_heartbeats() {
    remaining_intervals=30 # the client sends no heartbeats during the file transfer
    while sleep 30; do
        rm "$owner_file.heartbeat" && remaining_intervals=2
        remaining_intervals=$((remaining_intervals - 1))
        [ "$remaining_intervals" -gt 0 ] || cancel_run
    done
}

set_max_jobs() { echo "$1" >"$base_directory/jobs"; }

# report_status PROJECT_ID PROGRAM...
report_status() {
    project_id=$1 missing_programs= running_jobs=0 free_slot=0 has_cache=0 slot_number=0 max_jobs=
    shift
    for program in git "$@"; do
        command -v "$program" >/dev/null 2>&1 || missing_programs="$missing_programs $program"
    done
    { read -r max_jobs <"$base_directory/jobs"; } 2>/dev/null
    [ "$max_jobs" -gt 0 ] 2>/dev/null || max_jobs=$((cpu_count > 1 ? cpu_count / 2 : 1))
    while [ $((slot_number += 1)) -le "$max_jobs" ]; do
        if is_locked "$base_directory/locks/slot-$slot_number"; then
            running_jobs=$((running_jobs + 1))
        elif [ "$free_slot" = 0 ]; then
            free_slot=$slot_number
        fi
        directory=$base_directory/projects/$project_id-$slot_number
        [ -f "$directory/tree" ] && ! is_locked "$directory.lock" && has_cache=1
    done
    { read -r load_average _ </proc/loadavg; } 2>/dev/null ||
        load_average=$(LC_ALL=C sysctl -n vm.loadavg | awk '{ print $2 }')
    send_message status "$system_name" "$cpu_count" "${load_average:-0}" "$max_jobs" "$running_jobs" \
        "$free_slot" "$has_cache" $missing_programs
}

create_owner_file() {
    owner_file=$base_directory/locks/$connection_id
    echo "$$ $boot_id $connection_id" >"$owner_file" || abort_run "$base_directory is not writable"
}

# claim_slot SLOT_NUMBER PROJECT_ID PROJECT_NAME. The client requests the slot that was reported free,
# so concurrent clients conflict, request the status again, and are distributed across workers.
claim_slot() {
    create_owner_file
    acquire_lock "$base_directory/locks/slot-$1" || { release_locks; send_message conflict; return; }
    slot_lock=$base_directory/locks/slot-$1 workspace_number=1
    until acquire_lock "$base_directory/projects/$2-$workspace_number.lock"; do
        [ $((workspace_number += 1)) -le 300 ] || abort_run "cannot lock a workspace in $base_directory"
    done
    workspace=$base_directory/projects/$2-$workspace_number tree_id=none
    monitor_heartbeats </dev/null >/dev/null 2>&1 &
    monitor_pids=$!
    [ -d "$workspace/work/$3" ] || mkdir -p "$workspace/work/$3"
    cd -P "$workspace/work/$3" || abort_run "cannot create $workspace"
    work_tree=$PWD
    [ -d .git ] && { read -r tree_id <"$workspace/tree"; } 2>/dev/null
    send_message claimed "${tree_id:-none}" "$work_tree"
}

run_git() {
    GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 GIT_DEFAULT_HASH=sha1 \
        git --git-dir="$work_tree/.git" --work-tree="$work_tree" --literal-pathspecs \
        -c core.fsmonitor=false -c core.fsync=none -c core.hooksPath=/dev/null "$@"
}

# print_cache_options FLAG. Only these cache paths persist between runs: other stale ignored files
# could make a check pass on a tree that no longer builds.
print_cache_options() {
    for pattern in node_modules .venv vendor target .tox .gradle __pycache__ .mypy_cache \
        .pytest_cache .ruff_cache '[!.]*.egg-info' _version.py; do
        printf '%s%s ' "$1" "$pattern"
    done
}

# $workspace/left lists the previous run's changes. It is empty only if that run completed with no changes.
clean_work_tree() {
    [ -e "$workspace/left" ] && [ ! -s "$workspace/left" ] || run_git clean -ffdxq $(print_cache_options -e)
    echo unknown >"$workspace/left"
}

# receive_tree TREE_ID, followed by a git pack on stdin. A failure leaves $workspace/tree empty, so the
# next run reinitializes the repository.
receive_tree() {
    if [ "${tree_id:-none}" = none ]; then
        rm -rf .git "$workspace/left"
        run_git init -q --template= && mkdir -p .git/info &&
            echo '* -text -filter -ident -working-tree-encoding' >.git/info/attributes
    fi
    : >"$workspace/tree"
    { run_git unpack-objects -q && run_git read-tree --reset -u "$1" &&
        clean_work_tree; } >"$workspace/log" 2>&1 ||
        abort_run "checkout of tree $1 failed: $(tail -n 2 "$workspace/log")"
    echo "$1" >"$workspace/tree"
    send_message received
    exec 3<&0
}

# After start_stdin_monitor, the client sends only heartbeats; any other input or EOF cancels the run.
start_stdin_monitor() {
    monitor_stdin <&3 >/dev/null 2>&1 &
    monitor_pids="$monitor_pids $!"
    exec </dev/null 3<&-
    trap : TERM HUP PIPE
}

exit_if_cancelled() { [ ! -e "$owner_file.stopping" ] || { sleep 10; exit; }; }

change_directory() { mkdir -p "$work_tree/$1" && cd "$work_tree/$1" || abort_run "cannot change to directory $1"; }

# Deletes the previous run's artifacts, so that send_artifacts cannot return stale files.
delete_artifacts() { run_git clean -ffdxq -- "$@" >/dev/null 2>&1; }

# install_dependencies DIRECTORY STAMP_NAME CACHE_KEY RUNTIME OUTPUT_DIRECTORY COMMAND
install_dependencies() {
    change_directory "$1"
    stamp_file=$workspace/installed-$2 stored_stamp=
    expected_key="$3 $("$4" --version 2>/dev/null | head -n 1)"
    { read -r stored_stamp <"$stamp_file"; } 2>/dev/null
    if [ "$stored_stamp" != "$expected_key ${5:+$([ -e "$5" ] && echo made)}." ]; then
        rm -f "$stamp_file"
        send_message installing "$6"
        sh -c "$6" >"$workspace/log" 2>&1 || {
            exit_if_cancelled
            abort_run "\`$6\` failed: $(tail -n 3 "$workspace/log")"
        }
        echo "$expected_key ${5:+$([ -e "$5" ] && echo made)}." >"$stamp_file"
    fi
    [ "$5" != .venv ] || export VIRTUAL_ENV="$PWD/.venv" PATH="$PWD/.venv/bin:$PATH"
}

# run_lifecycle_script PACKAGE_MANAGER SCRIPT
run_lifecycle_script() {
    "$1" run "$2" >"$workspace/log" 2>&1 ||
        { exit_if_cancelled; abort_run "\`$1 run $2\` failed: $(tail -n 3 "$workspace/log")"; }
}

require_programs() {
    for program; do
        command -v "$program" >/dev/null 2>&1 || abort_run "$program is not installed"
    done
}

# require_module PYTHON MODULE
require_module() {
    "$1" -c "import importlib.util, sys; sys.exit(not importlib.util.find_spec('$2'))" 2>/dev/null ||
        abort_run "module $2 is not installed for $1"
}

# run_command STDERR_FD COMMAND... Runs in the foreground, because a background job ignores SIGINT.
run_command() {
    stderr_fd=$1
    shift
    send_message started
    send_message started >&2
    exec 4>&2 2>/dev/null
    [ "$stderr_fd" = 1 ] || stderr_fd=4
    (exec "$@" 2>&"$stderr_fd" 4>&-)
    exit_code=$?
    exit_if_cancelled
    send_message exited >&4
    send_message exited "$exit_code"
    kill -s TERM -- "-$$" $monitor_pids
}

send_artifacts() {
    for path; do
        shift
        [ -e "$path" ] && set -- "$@" "./$path"
    done
    send_message artifacts
    [ $# = 0 ] || COPYFILE_DISABLE=1 tar -cf - "$@" || abort_run "tar failed to archive $*"
}

finish_run() {
    cd "$work_tree" && send_message changes
    run_git ls-files -z -t --modified --others --directory $(print_cache_options -x) \
        >"$workspace/left" || echo unknown >"$workspace/left"
    [ ! -s "$workspace/left" ] || cat "$workspace/left"
    collect_garbage
    release_locks
    send_message done
    exit_session
}

delete_workspace() {
    acquire_lock "$1.lock" || return
    chmod -R u+w "$1"
    rm -rf "$1" "$1.lock"
}

# At most once a day, deletes this workspace's unreachable objects and workspaces unused for 14 days.
collect_garbage() {
    [ -z "$(find "$workspace/tidied" -mtime -1)" ] || return
    : >"$workspace/tidied"
    run_git prune --expire=1.hour.ago
    find "$base_directory/locks" -mindepth 1 -maxdepth 1 -mtime +14 -exec rm -rf {} +
    find "$base_directory/projects" -maxdepth 1 -name '*.broken-*' -mtime +14 -exec rmdir {} +
    find "$base_directory/projects" -mindepth 2 -maxdepth 2 -name tree -mtime +14 | while read -r tree_file; do
        delete_workspace "${tree_file%/tree}"
    done
}

# delete_client_workspaces CLIENT_ID
delete_client_workspaces() {
    create_owner_file
    for directory in "$base_directory/projects/$1"-*; do [ -d "$directory" ] && delete_workspace "$directory"; done
    release_locks
}

# serve_requests CONNECTION_ID FIRST_REQUEST
serve_requests() {
    connection_id=$1 marker=$(printf '\001')$1 base_directory=$HOME/.sparecrow-worker
    owner_file= workspace= slot_lock= monitor_pids=
    newline='
'
    [ -d "$base_directory/locks" ] ||
        (umask 077 && mkdir -p "$base_directory/projects" "$base_directory/locks") ||
        abort_run "cannot create $base_directory"
    extend_path
    system_name=$(uname -sm) cpu_count=$(getconf _NPROCESSORS_ONLN 2>/dev/null || echo 1)
    { read -r boot_id </proc/sys/kernel/random/boot_id; } 2>/dev/null ||
        boot_id=$(sysctl -n kern.bootsessionuuid 2>/dev/null || echo unknown)
    request=$2
    while eval "$request"; IFS= read -r request; do :; done
    release_locks
    exit_session
}
