// Times Lua.
#include "../guests/timing.h"

// Declared here, since Lua's source is fetched only when the benchmark runs.
typedef struct lua_State lua_State;
typedef int lua_CFunction(lua_State *);
lua_CFunction luaopen_base, luaopen_math, luaopen_string, luaopen_table;
lua_State *luaL_newstate(void);
void luaL_requiref(lua_State *, const char *, lua_CFunction *, int);
int luaL_loadstring(lua_State *, const char *);
void lua_callk(lua_State *, int, int, void *, void *);
void lua_close(lua_State *);

static const char WORK[] =
    "local function fib(n) return n < 2 and n or fib(n - 1) + fib(n - 2) end\n"
    "assert(fib(25) == 75025)\n"
    "local words, counts = {}, {}\n"
    "for n = 1, 20000 do words[n] = ('%x'):format(n * 2654435761 % 1000003) end\n"
    "table.sort(words, function(a, b) return #a < #b end)\n"
    "for word in table.concat(words, ' '):gmatch('%a+') do\n"
    "  counts[word] = (counts[word] or 0) + math.floor(math.sqrt(#word))\n"
    "end\n"
    "for n = 1, 20000 do assert(pcall(setmetatable, {n}, {})) end";

static void work(void) {
    lua_State *state = luaL_newstate();
    luaL_requiref(state, "_G", luaopen_base, 1);
    luaL_requiref(state, "math", luaopen_math, 1);
    luaL_requiref(state, "string", luaopen_string, 1);
    luaL_requiref(state, "table", luaopen_table, 1);
    MUST(luaL_loadstring(state, WORK) == 0);
    lua_callk(state, 0, 0, NULL, NULL);
    lua_close(state);
}

int main(void) {
    return report((struct operation[]){{"work", NULL, work, REPEATEDLY}, {0}}, "work");
}
