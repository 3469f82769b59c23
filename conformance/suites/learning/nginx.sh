#!/bin/bash
# nginx serves the page that it was asked for while it was learned, and not its neighbour.
# shellcheck source-path=SCRIPTDIR
source "${0%/*}/../servers/driver.sh"

status_of() { curl --silent --output /dev/null --write-out '%{http_code}' "$url$1"; }

mkdir -p app/{site,logs,spool}
echo hello >app/site/index.html
echo hush >app/site/unused
cat >app/nginx.conf <<END
daemon off;
worker_processes 2;
pid logs/nginx.pid;
events {}
http {
    include /etc/nginx/mime.types;
    access_log logs/access.log;
    $(for use in client_body fastcgi proxy scgi uwsgi; do echo "${use}_temp_path spool/$use;"; done)
    server {
        listen 127.0.0.1:$port;
        root site;
    }
}
END

"$clathra" learn --user 1000 -o clathra.toml /usr/sbin/nginx -p "$PWD/app" -e stderr -c nginx.conf &
server=$!
eventually fetch /
stop TERM 0

start fetch /
prints hello fetch /
load
prints 404 status_of /unused
stop TERM 0
grep /unused app/logs/access.log
