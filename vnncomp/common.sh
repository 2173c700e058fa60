# Sourced by the three scripts, with their arguments.
set -eu
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

# expect USAGE ARGUMENT...: stops unless the arguments fit the usage, which starts with v1.
expect() {
    local usage=($1)
    shift
    if [ "${1-}" != v1 ] || [ $# -ne ${#usage[@]} ]; then
        echo "usage: $0 ${usage[*]}" >&2
        exit 2
    fi
}

# Without install_tool.sh's environment, the `brink` on the PATH runs.
PATH=$here/.venv/bin:$PATH
