#!/bin/bash
# nginx serves HTTP and HTTPS, with the example's own settings.
# shellcheck source-path=SCRIPTDIR
source "${0%/*}/driver.sh"

# Debian's build has its own prefix, and keeps its temporary files under /var.
mkdir -p install/{sbin,conf,html,logs} var/{lib,log}/nginx
cp /usr/sbin/nginx install/sbin
cp /etc/nginx/mime.types install/conf
printf '%s\0' nginx -p "$PWD/install" -c conf/nginx-gramine.conf >nginx_args

echo hello >install/html/index.html
sed "s/\$(LISTEN_PORT)/$port/; s/\$(LISTEN_SSL_PORT)/8444/; s/\$(LISTEN_HOST)/127.0.0.1/" \
    nginx-gramine.conf.template >install/conf/nginx-gramine.conf
openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost \
    -keyout install/conf/server.key -out install/conf/server.crt
convert nginx.manifest.template -D install_dir=./install -D "install_dir_abspath=$PWD/install"

start fetch /
prints hello fetch /
prints hello curl --silent --cacert install/conf/server.crt https://localhost:8444/
load
stop TERM 0
