#!/bin/bash
# The cases of deployment.py. They have a network of their own, so any port is free.
set -euo pipefail

here=$(dirname "$0")
examples=$here/examples
clathra=$here/dist/bin/clathra
unset HOME

# Runs a command, which must print exactly the first argument.
prints() {
    local said
    said=$("${@:2}" 2>&1 | sed '/this is a simulation/d') || echo "status $?: ${*:2}"
    [[ $said == "$1" ]] || printf 'expected: %s\ngot: %s\n' "$1" "$said"
}

# Starts a server with these words, asks it for /you, and stops it.
answers() {
    "$@" 2>log &
    prints 'Hello, /you!' curl -s --retry 60 --retry-delay 1 --retry-connrefused 127.0.0.1:8080/you
    kill "$(pgrep --parent $! --newest --full "^$clathra" || echo $!)"
    wait $! || cat log
}

case_tree() {
    prints 'statically linked' bash -c "ldd $clathra | xargs"
    prints "$clathra" readlink -f "$here/dist/bin/clathra-oci"
    ! readelf --sections "$clathra" | grep symtab || return
    bash -n "$here/dist/share/bash-completion/completions/clathra"
    grep -q 'accept\\-policy' "$here/dist/share/man/man1/clathra-run.1"
}

case_guests() {
    cat >fork.wat <<'WAT'
(module
  (import "wali" "SYS_fork" (func $fork (result i32)))
  (import "wali" "SYS_wait4" (func $wait (param i32 i32 i32 i32) (result i32)))
  (import "wali" "SYS_write" (func $write (param i32 i32 i32) (result i32)))
  (memory (export "memory") 1 1 shared)
  (data (i32.const 16) "child parent")
  (func (export "_start")
    (if (call $fork)
      (then
        (drop (call $wait (i32.const -1) (i32.const 0) (i32.const 0) (i32.const 0)))
        (drop (call $write (i32.const 1) (i32.const 22) (i32.const 6))))
      (else (drop (call $write (i32.const 1) (i32.const 16) (i32.const 6)))))))
WAT
    cat >command.wat <<'WAT'
(component
  (core module $main (func (export "run") (result i32) (i32.const 0)))
  (core instance $main (instantiate $main))
  (func $run (result (result)) (canon lift (core func $main "run")))
  (instance $run (export "run" (func $run)))
  (export "wasi:cli/run@0.2.0" (instance $run)))
WAT
    local backend
    for backend in linux sgx-sim; do
        prints a "$clathra" run --backend $backend sh -c 'echo a | cat'
        prints 'Hello from WebAssembly!' "$clathra" run --backend $backend "$examples/hello.wat"
        prints 'child parent' "$clathra" run --backend $backend ./fork.wat
        prints '' "$clathra" run --backend $backend ./command.wat
    done
    prints 'Hello from WebAssembly!' "$clathra" run --backend hosted "$examples/hello.wat"
    prints 'Hello from WebAssembly!' env XDG_CACHE_HOME="$PWD" "$clathra" run "$examples/hello.wat"
    ls clathra/*.code >/dev/null
}

case_host_names() {
    "$clathra" serve -m "$examples/service/clathra.toml" 2>log &
    local curl=(curl -4 -s --retry 60 --retry-delay 1 --retry-connrefused localhost:8080/you)
    prints 'Hello, /you!' "$clathra" run --connect localhost:8080 "${curl[@]}"
    kill $!
    wait $! || cat log
}

# The host has the binary, the bundle and /proc, in which the binary finds itself.
case_bare_host() {
    mkdir app
    echo 'import json, sqlite3; print(json.dumps(sqlite3.connect("").execute("SELECT 6 * 7").fetchone()))' >app/job.py
    install -m 755 "$examples/hello.wat" app
    cat >app.toml <<TOML
version = 1
program = { path = "sh", args = ["-c", "python3 job.py && ./hello.wat"], cwd = "/app" }
mount = [{ kind = "ro", path = "/app", host = "app" }]
pack = { include = ["/usr/bin/python3", "$(/usr/bin/python3 -c 'import os; print(os.path.dirname(os.__file__))')"] }
TOML
    "$clathra" pack app.toml -o app.pack
    local namespaces host=(--ro-bind "$clathra" /clathra --ro-bind app.pack /app.pack --proc /proc)
    for namespaces in auto off; do
        prints $'[42]\nHello from WebAssembly!' \
            bwrap --unshare-all --clearenv --setenv CLATHRA_NAMESPACES $namespaces "${host[@]}" \
            --remount-ro / /clathra run /app.pack
    done
}

case_units() {
    sed "s|/usr/local/bin/clathra|$clathra|" "$examples/service/hello.service" >hello.service
    cp "$examples/service/hello.socket" .
    systemd-analyze verify --man=no ./hello.socket ./hello.service
}

case_activation() {
    "$clathra" pack "$examples/service/clathra.toml" -o hello.pack
    answers systemd-socket-activate --listen 127.0.0.1:8080 "$clathra" serve hello.pack
}

# Prints the system calls that these words of SystemCallFilter= allow.
allowed_by() {
    local word
    for word in "$@"; do
        if [[ $word != @* ]]; then
            echo "$word"
        else
            # shellcheck disable=SC2046 # Each name is a word.
            allowed_by $(systemd-analyze syscall-filter "$word" 2>/dev/null | grep -Po '^ +\K[@\w-]+$')
        fi
    done
}

# The service makes no call that its unit refuses. DynamicUser= also takes openat2 away.
case_hardening() {
    "$clathra" pack "$examples/service/clathra.toml" -o hello.pack
    answers strace -f -c -U name -o calls -e inject=openat2:error=ENOSYS \
        systemd-socket-activate --listen 127.0.0.1:8080 "$clathra" serve hello.pack
    grep -qx pivot_root <(tr -d ' ' <calls)
    # shellcheck disable=SC2046 # Each name is a word.
    allowed_by total syscall $(sed -n 's/^SystemCallFilter=//p' "$examples/service/hello.service") >allowed
    ! grep -Po '\w+' calls | grep -vxFf allowed
}

"case_$1"
