/* What the enclave and the key's owner have in common. */

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { KEY_SIZE = 32, BINDING_SIZE = 32, MAX_QUOTE = 32 << 10 };

static inline void need(bool is_done, const char *what) {
    if (!is_done) {
        fprintf(stderr, "cannot %s\n", what);
        ERR_print_errors_fp(stderr);
        exit(1);
    }
}

static inline SSL_CTX *new_context(void) {
    SSL_CTX *context = SSL_CTX_new(TLS_method());
    need(context && SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION), "set up TLS");
    return context;
}

/* A value that only the two ends of this one connection have: `tls-exporter`, of RFC 9266. */
static inline void bind_to(SSL *tls, unsigned char binding[BINDING_SIZE]) {
    const char *label = "EXPORTER-Channel-Binding";
    int status =
        SSL_export_keying_material(tls, binding, BINDING_SIZE, label, strlen(label), NULL, 0, 0);
    need(status == 1, "bind to the connection");
}
