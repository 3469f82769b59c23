#!/bin/bash
# memcached passes the protocol tests of libmemcached, and answers over UDP too.
# shellcheck source-path=SCRIPTDIR
source "${0%/*}/driver.sh"

start memcping --servers="127.0.0.1:$port"
memccapable -h 127.0.0.1 -p "$port" -t 30
memcslap --servers="127.0.0.1:$port" --concurrency=8 --execute-number=1000 --test=get

echo hello >greeting
memccp --servers="127.0.0.1:$port" greeting
exec {udp}<>"/dev/udp/127.0.0.1/$port"
printf '\0\1\0\0\0\1\0\0get greeting\r\n' >&"$udp"
dd bs=1400 count=1 status=none <&"$udp" | grep -ax hello
stop TERM 0
