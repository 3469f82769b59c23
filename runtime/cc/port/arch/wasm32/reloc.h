// There is no dynamic linker, but dlopen's stubs include its header.

#define LDSO_ARCH "wasm32"
