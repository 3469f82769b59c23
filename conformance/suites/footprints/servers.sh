#!/bin/bash
# Servers and their clients, on the sandbox's own loopback.
set -euo pipefail

await_port() {
    until (: <>"/dev/tcp/127.0.0.1/$1") 2>/dev/null; do sleep 0.1; done
}

redis-server --port 7001 --bind 127.0.0.1 --appendonly yes &
await_port 7001
redis-cli -p 7001 set greeting hello
redis-cli -p 7001 bgsave
redis-cli -p 7001 shutdown
wait

memcached -l 127.0.0.1 -p 7002 -u "$(id -un)" &
await_port 7002
exec 3<>/dev/tcp/127.0.0.1/7002
printf 'set greeting 0 0 5\r\nhello\r\nget greeting\r\nquit\r\n' >&3
cat <&3
kill $!
wait

seq 50000 >page
cat >nginx.conf <<CONF
daemon off;
user $(id -un) $(id -gn);
pid nginx.pid;
events {}
http {
    access_log access.log;
    sendfile on;
    $(printf '%s_temp_path spool;' client_body fastcgi proxy scgi uwsgi)
    server { listen 127.0.0.1:7003; root .; }
}
CONF
/usr/sbin/nginx -p "$PWD" -c nginx.conf -e stderr &
await_port 7003
curl -fsS -o by-curl http://localhost:7003/page
wget -q -O by-wget http://localhost:7003/page
cmp by-curl by-wget
kill -QUIT $!
wait

SHELL=/bin/sh tmux -S socket new-session -d cat
tmux -S socket send-keys hello Enter
tmux -S socket capture-pane -p
tmux -S socket kill-server
