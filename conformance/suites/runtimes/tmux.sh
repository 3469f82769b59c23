#!/bin/bash
# A tmux server runs shells on pseudo-terminals, and a client attaches by passing it a terminal.
set -eu
export TMUX_TMPDIR=$PWD TERM=xterm SHELL=/bin/sh
trap 'tmux kill-server' EXIT

# shows PANE PATTERN
shows() {
    until tmux capture-pane -p -t "$1" | grep -E "$2"; do sleep 0.1; done
}

runs() {
    until [[ $(tmux display -p -t "$1" '#{pane_current_command}') == "$2" ]]; do sleep 0.1; done
    echo "$1 runs $2"
}

tmux -f /dev/null new-session -d -s inner -x 80 -y 24 'PS1=ready: exec bash --norc'
shows inner '^ready:$'
tmux send-keys -t inner 'stty size' Enter
shows inner '^[0-9]+ 80$'

tmux new-session -d -s outer -x 100 -y 30 'TMUX= tmux attach -t inner'
shows outer '^[0-9]+ 80$'
tmux send-keys -t outer 'stty size; sleep 600' Enter
shows outer '^[0-9]+ 100$'
runs inner sleep
tmux send-keys -t outer C-c
runs inner bash
tmux send-keys -t outer 'echo status $?' Enter
shows outer '^status [0-9]+$'
