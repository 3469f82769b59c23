# Builds the guests in the working directory. HERE is this directory.
vpath %.c $(HERE)
FLAGS = -O2 -Wall -Wextra
NATIVE = cc $(FLAGS) -pthread -o $@ $^
WASM = clang --target=wasm32-wasi $(FLAGS) -o $@ $^
DOMAIN = $(WASM) -mexec-model=reactor
SQLITE = crates/libsqlite3-sys/sqlite3/sqlite3.c
SQLITE_FLAGS = -O2 -w -c -DSQLITE_THREADSAFE=0 -DSQLITE_OMIT_LOAD_EXTENSION -DSQLITE_OMIT_WAL

.PHONY: for-calls for-tiers for-gather
for-calls: calls calls.wasm callee.wasm
for-tiers: processes unisolated front.wasm logic.wasm database.wasm
for-gather: gather tally tally.wasm

calls: calls.c sort.c ; $(NATIVE)
calls.wasm: calls.c ; $(WASM)
callee.wasm: callee.c sort.c ; $(DOMAIN)

$(SQLITE): ; $(HERE)/../../../examples/domains/fetch.sh libsqlite3-sys 0.35.0 crates
sqlite.o: $(SQLITE) ; cc $(SQLITE_FLAGS) -o $@ $^
sqlite.wasm.o: $(SQLITE) ; clang --target=wasm32-wasi $(SQLITE_FLAGS) -o $@ $^
processes: front.c logic.c database.c by_sockets.c sqlite.o ; $(NATIVE)
unisolated: front.c logic.c database.c by_sockets.c sqlite.o ; $(NATIVE) -DUNISOLATED
front.wasm: front.c by_buffers.c ; $(WASM) -DASKS=logic
logic.wasm: logic.c by_buffers.c ; $(DOMAIN) -DSERVES=logic -DASKS=database
database.wasm: database.c by_buffers.c sqlite.wasm.o ; $(DOMAIN) -DSERVES=database

gather: gather.c tally.c ; $(NATIVE)
tally: tally.c ; $(NATIVE) -DPROGRAM
tally.wasm: tally.c ; $(DOMAIN)
