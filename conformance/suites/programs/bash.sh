#!/bin/bash
# Pipelines, redirections, jobs and traps.
set -eu

seq 5000 | grep 7 | sort -r | sed s/7/x/ | gzip | zcat | sha256sum
yes | head -n 1
echo "statuses ${PIPESTATUS[*]}"
diff <(printf 'a\nb\n') <(printf 'a\nc\n') || echo "diff $?"
cat <<<"here string"
wc -c <<END
$(seq 30000)
END

printf 'one\ntwo\nthree\n' >lines
{
    read -r first
    head -n 1
} <lines
exec 3>>lines
(echo "after $first" >&3)
exec 3>&-
cat /dev/stdin <lines

mkfifo fifo
echo "through a fifo" >fifo &
cat fifo
wait

coproc cat
echo "to a coprocess" >&"${COPROC[1]}"
read -r reply <&"${COPROC[0]}"
echo "$reply"
read -r -t 0.05 <&"${COPROC[0]}" || echo "timed out $?"
to_coprocess=${COPROC[1]}
exec {to_coprocess}>&-
wait

trap 'echo trapped' USR1
kill -USR1 $$
sleep 100 &
kill -STOP $!
kill -CONT $!
{
    kill -KILL $!
    wait $! || echo "killed $?"
} 2>/dev/null
for code in 1 2 3; do
    (exit $code) &
    wait $! || echo "job $?"
done

printf '#!/bin/sh\necho script "$@"\n' >script
./script 2>/dev/null || echo "not executable $?"
chmod +x script
./script with arguments
./missing 2>/dev/null || echo "missing $?"
(
    ulimit -n 20
    ulimit -n
)
echo ./*
