# shellcheck shell=bash
# What the engines' scripts share. Each check says that it holds, or ends the script.
set -euo pipefail

# gives STATUS OUTPUT COMMAND...: OUTPUT is a pattern.
gives() {
    local output status=0
    output=$("${@:3}" 2>errors) || status=$?
    # shellcheck disable=SC2053
    if [[ $status != "$1" || $output != $2 ]]; then
        printf '%s\nexpected %s and %q\nbut got %s and %q\n' "${*:3}" "$1" "$2" "$status" "$output"
        cat errors
        exit 1
    fi
    echo "holds: ${*:3}"
}

# eventually OUTPUT COMMAND...
eventually() {
    local deadline=$((SECONDS + 60))
    # shellcheck disable=SC2053
    until [[ $("${@:2}" 2>&1) == $1 ]] || ((SECONDS > deadline)); do
        sleep 0.1
    done
    gives 0 "$@"
}

# Runs a command on a terminal of 11 rows and 77 columns.
on_terminal() {
    [[ -p keyboard ]] || mkfifo keyboard
    script --quiet --return --command "stty rows 11 cols 77; ${*@Q}" /dev/null <>keyboard |
        tr -d '\r\0'
}
