/* owner ADDRESS CERTIFICATE TLS_KEY STORAGE_KEY VERIFY...
 *
 * Runs on a machine that the data's owner trusts. It takes one connection, and sends the storage
 * key if the command VERIFY accepts a quote that is bound to that connection. */

#include "channel.h"

#include <sys/wait.h>
#include <unistd.h>

static void read_key(const char *path, unsigned char key[KEY_SIZE]) {
    char digits[2 * KEY_SIZE + 1];
    FILE *file = fopen(path, "r");
    need(file && fscanf(file, "clathra-storage-key:1:%64s", digits) == 1, "read the storage key");
    need(OPENSSL_hexstr2buf_ex(key, KEY_SIZE, NULL, digits, 0), "decode the storage key");
    fclose(file);
}

static SSL *accept_one(const char *address, const char *certificate, const char *key) {
    SSL_CTX *context = new_context();
    need(SSL_CTX_use_certificate_chain_file(context, certificate), "read the certificate");
    need(SSL_CTX_use_PrivateKey_file(context, key, SSL_FILETYPE_PEM), "read the TLS key");
    BIO *listener = BIO_new_accept(address);
    need(listener && BIO_set_bind_mode(listener, BIO_BIND_REUSEADDR), "make a socket");
    need(BIO_do_accept(listener) == 1, "listen");
    need(puts("listening") >= 0 && fflush(stdout) == 0, "say so");

    SSL *tls = SSL_new(context);
    need(tls && BIO_do_accept(listener) == 1, "accept a connection");
    BIO *socket = BIO_pop(listener);
    SSL_set_bio(tls, socket, socket);
    need(SSL_accept(tls) == 1, "shake hands");
    return tls;
}

/* Runs `verify`, with the quote on its standard input and the binding as a further demand. */
static bool is_accepted(char **verify, int count, FILE *quote, const unsigned char *binding) {
    char digits[2 * BINDING_SIZE + 1];
    need(OPENSSL_buf2hexstr_ex(digits, sizeof digits, NULL, binding, BINDING_SIZE, 0), "encode");
    char *command[count + 4];
    memcpy(command, verify, count * sizeof *verify);
    memcpy(command + count, (char *[]){"--report-data", digits, "/dev/stdin", NULL},
           4 * sizeof *verify);

    pid_t child = fork();
    if (child == 0) {
        dup2(fileno(quote), STDIN_FILENO);
        dup2(STDERR_FILENO, STDOUT_FILENO);
        execvp(command[0], command);
        _exit(127);
    }
    int status;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

int main(int count, char **words) {
    need(count > 5, "do without an address, a certificate, two keys and a command");
    unsigned char binding[BINDING_SIZE], bytes[MAX_QUOTE], key[KEY_SIZE];
    read_key(words[4], key);
    SSL *tls = accept_one(words[1], words[2], words[3]);
    bind_to(tls, binding);

    size_t size = 0, more;
    while (size < sizeof bytes && SSL_read_ex(tls, bytes + size, sizeof bytes - size, &more))
        size += more;
    FILE *quote = tmpfile();
    need(quote && fwrite(bytes, 1, size, quote) == size && fflush(quote) == 0, "keep the quote");

    need(is_accepted(words + 5, count - 5, quote, binding), "trust this enclave");
    need(SSL_write(tls, key, sizeof key) == sizeof key, "send the key");
    SSL_shutdown(tls);
}
