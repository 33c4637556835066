#!/bin/sh
# Runs a command in the project's environment, after setting that up if it is new or out of date.
# Call it from the project's root. It is a script because make cannot handle spaces in paths.
set -eu

if [ -n "${VIRTUAL_ENV:-}" ]; then
    env=$VIRTUAL_ENV
elif [ -n "${CONDA_PREFIX:-}" ] && [ "${CONDA_DEFAULT_ENV:-}" != base ]; then
    env=$CONDA_PREFIX  # conda's base is active by default, so it is nobody's choice
else
    env=$PWD/.venv
    if ! "$env/bin/python" -c 'import pip' 2>/dev/null; then
        "${PYTHON:-python3}" scripts/supported.py
        "${PYTHON:-python3}" -m venv "$env"
    fi
fi
if [ -n "${PYTHON:-}" ]; then
    base='import os, sys; print(os.path.realpath(sys.base_prefix), sys.version)'
    if [ "$("$PYTHON" -c "$base")" != "$("$env/bin/python" -c "$base")" ]; then
        echo "error: PYTHON is $PYTHON, but $env was made with another Python." >&2
        echo "Delete or deactivate that environment first, or leave PYTHON out." >&2
        exit 1
    fi
fi
PATH=$env/bin:$PATH
export PATH

# uv unpacks on all cores, and compiles a module only when it is first imported. It reads none of
# pip's settings, so it is told of any mirror. If it fails for any reason, pip does the work.
install_with_uv() {
    python -m pip install --quiet --constraint constraints.txt uv || return
    settings=$(python -m pip config list)
    UV_INDEX_URL=${UV_INDEX_URL:-$(pip_setting index-url)} \
        UV_EXTRA_INDEX_URL=${UV_EXTRA_INDEX_URL:-$(pip_setting extra-index-url)} \
        UV_FIND_LINKS=${UV_FIND_LINKS:-$(pip_setting find-links | tr ' ' ,)} \
        python -m uv pip install --quiet --system-certs --index-strategy unsafe-best-match \
        ${PYTHONDONTWRITEBYTECODE:+--compile-bytecode} "$@"
}

pip_setting() {
    echo "$settings" | sed -n "s/^[^=]*\.$1='\(.*\)'$/\1/p" | head -n 1
}

stamp=$env/.nhtlib-installed
wanted="$(cat pyproject.toml constraints.txt | cksum) $PWD"
if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]; then
    echo "Setting up $env; the first time takes a minute or more." >&2
    python -c 'import pip' 2>/dev/null || python -m ensurepip >&2
    if [ "$env" != "$PWD/.venv" ] && python -c 'import torch' 2>/dev/null; then
        # Someone chose this environment's versions, so add only what it lacks.
        python -m pip install --quiet --editable '.[paper,pretrained,tensorboard,dev]' >&2
    else
        set_up="--constraint constraints.txt --editable .[paper,pretrained,tensorboard,dev]"
        (set -f && { install_with_uv $set_up || python -m pip install --quiet $set_up; }) >&2
    fi
    echo "$wanted" >"$stamp"
fi
# A ZIP download has no git, which DVC has to be told.
if [ ! -e .git ] && [ ! -e .dvc/config.local ]; then
    printf '[core]\n    no_scm = true\n' >.dvc/config.local
fi
exec "$@"
