# shellcheck shell=bash
# Assertions. The first that fails ends its scenario.

# passed SENTENCE: all that came before has held.
passed() {
    echo "ok   ${0##*/}: $* (${SECONDS}s)" | tee -a "$LAB/results" >&4
}

skipped() {
    [[ ${CI:-} != true ]] || die "CI skips nothing: $*"
    echo "SKIPPED ${0##*/}: $*" >&4
}

# same ACTUAL EXPECTED
same() {
    [[ $1 == "$2" ]] || die "line ${BASH_LINENO[0]}: expected '$2', and got '$1'"
}

differ() {
    [[ $1 && $2 && $1 != "$2" ]] || die "line ${BASH_LINENO[0]}: expected two different values: '$1', '$2'"
}

# holds TEXT PART
holds() {
    [[ $1 == *"$2"* ]] || die "line ${BASH_LINENO[0]}: expected '$2' in:"$'\n'"$1"
}

# fails_with REASON COMMAND...
fails_with() {
    local output
    ! output=$("${@:2}" 2>&1) || die "line ${BASH_LINENO[0]}: expected a failure of: ${*:2}"$'\n'"$output"
    echo "$output"
    holds "$output" "$1"
}

# snippet PAGE NAME: the code block of docs/PAGE.md that follows the line `<!-- tested: NAME -->`.
snippet() {
    awk -v marker="<!-- tested: $2 -->" '
        $0 == marker { found = 1; next }
        found && /^```/ { if (inside) exit; inside = 1; next }
        inside { print }
        END { exit !inside }
    ' "$REPOSITORY/docs/$1.md" || die "docs/$1.md has no snippet $2"
}

# follow NAME PAGE SNIPPET: runs a snippet there, in a folder that holds the packages.
follow() {
    local commands
    commands=$(snippet "$2" "$3")
    on "$1" bash -e -o pipefail -c "cd; cp -sn /lab/packages/* .; $commands"
}

follow_here() {
    local commands
    commands=$(snippet "$1" "$2")
    true | bash -e -o pipefail -c "$commands" 2>&1 | cat
}
