#!/bin/sh
# Hands a vault's key to the enclave that its owner expects, and refuses it to another.
# Arguments go to `clathra verify`.
set -eu
clathra=${CLATHRA:-clathra}
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
cp -R "$(dirname "$0")/." "$scratch"
cd "$scratch"

# The owner makes a certificate, encrypts the data, and signs the program that may read it.
mkdir app plain
openssl req -x509 -newkey ed25519 -noenc -subj /CN=owner -keyout owner.key -out app/owner.crt 2>/dev/null
cc -O2 -Wall -Wextra fetch.c -lssl -lcrypto -o app/fetch
cc -O2 -Wall -Wextra owner.c -lssl -lcrypto -o owner
printf '%s\n' Ada Brian Cleo >plain/patients
"$clathra" keygen --storage vault.key
"$clathra" vault import --key vault.key plain vault
"$clathra" keygen --signing key.pem
mrenclave=$("$clathra" sign clathra.toml --key key.pem -o count.signed | sed -n 's/^mrenclave: //p')

# This one would print the names, and not only count them.
sed 's,/usr/bin/wc,/usr/bin/cat,; s,"-l",\"-u",' clathra.toml >leak.toml
"$clathra" sign leak.toml --key key.pem -o leak.signed >/dev/null

for enclave in count leak; do
    timeout 120 ./owner 127.0.0.1:4433 app/owner.crt owner.key vault.key \
        "$clathra" verify --mrenclave "$mrenclave" "$@" | {
        read -r _ # The owner is listening.
        "$clathra" run --backend "${BACKEND:-sgx-sim}" -m $enclave.signed || echo "$enclave got no key"
    }
done
