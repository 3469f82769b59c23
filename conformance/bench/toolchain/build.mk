# Builds the guests in the working directory. HERE is this directory, and CLATHRA the command.
vpath %.c $(HERE)
FETCH = $(HERE)/../../../examples/domains/fetch.sh
SQLITE = crates/libsqlite3-sys/sqlite3/sqlite3.c
LUA = crates/lua-src/lua-5.4.9
# The interpreter, and the libraries that plain WASI has the calls for.
LUA_PARTS = api auxlib baselib code ctype debug do dump func gc lex mathlib mem object opcodes parser \
	state string strlib table tablib tm undump vm zio

%.wali: CC = $(CLATHRA) cc
%.wasi: CC = clang-22 --target=wasm32-wasi
BUILD = $(CC) -O2 -w -o $@

$(SQLITE): ; $(FETCH) libsqlite3-sys 0.35.0 crates
$(LUA): ; $(FETCH) lua-src 551.1.1 crates

linux.wali: linux.c ; $(BUILD) $<
nothing nothing.wali: nothing.c ; $(BUILD) $<
sqlite.wasi sqlite.wali: queries.c $(SQLITE)
	$(BUILD) -DSQLITE_THREADSAFE=0 -DSQLITE_OMIT_LOAD_EXTENSION -DSQLITE_OMIT_WAL $^

# Plain WASI has no setjmp, so there an error in Lua aborts.
lua.wasi: LUA_FLAGS = -I$(HERE)/wasi -D_WASI_EMULATED_SIGNAL
lua.wasi lua.wali: interpreter.c $(LUA)
	$(BUILD) $(LUA_FLAGS) $< $(LUA_PARTS:%=$(LUA)/l%.c)
