/* fetch ADDRESS CERTIFICATE PROGRAM [ARGS...]
 *
 * Runs in the enclave. It shows the owner a quote, gets the vault's key, and runs PROGRAM. */

#include "channel.h"

#include <fcntl.h>
#include <unistd.h>

static void write_file(const char *path, const void *bytes, ssize_t size) {
    int fd = open(path, O_WRONLY);
    need(fd >= 0 && write(fd, bytes, size) == size && close(fd) == 0, "write to /dev/attestation");
}

static SSL *connect_to(const char *address, const char *certificate) {
    /* The certificate is measured, so the host cannot pose as the owner and bring its own vault. */
    SSL_CTX *context = new_context();
    need(SSL_CTX_load_verify_locations(context, certificate, NULL), "read the certificate");
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    SSL *tls = SSL_new(context);
    BIO *socket = BIO_new_connect(address);
    need(tls && socket, "make a connection");
    SSL_set_bio(tls, socket, socket);
    need(SSL_connect(tls) == 1, "connect to the owner");
    return tls;
}

int main(int count, char **words) {
    need(count > 3, "do without an address, a certificate and a program");
    SSL *tls = connect_to(words[1], words[2]);

    unsigned char binding[BINDING_SIZE], quote[MAX_QUOTE], key[KEY_SIZE];
    bind_to(tls, binding);
    write_file("/dev/attestation/user_report_data", binding, sizeof binding);
    ssize_t size = read(open("/dev/attestation/quote", O_RDONLY | O_CLOEXEC), quote, sizeof quote);
    need(size > 0, "get a quote");
    need(SSL_write(tls, quote, size) == size && SSL_shutdown(tls) >= 0, "send the quote");

    need(SSL_read(tls, key, sizeof key) == sizeof key, "get the key");
    write_file("/dev/attestation/keys/data", key, sizeof key);
    SSL_free(tls);
    execv(words[3], words + 3);
    need(false, "run the program");
}
