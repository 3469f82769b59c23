#!/bin/sh
exec 2>&1
cat /etc/shadow
touch /app/note
echo "/tmp is private, and writable" >/tmp/note
cat /tmp/note
set -- /proc/[0-9]*
echo "processes in sight: $#"
