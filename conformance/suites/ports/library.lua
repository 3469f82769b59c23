-- What Lua does by longjmp, on the C stack and through the system.

for round = 1, 100000 do
  local ok, value = pcall(error, { round })
  assert(not ok and value[1] == round)
end

local squares = coroutine.wrap(function()
  for n = 1, 1000 do assert(pcall(coroutine.yield, n * n)) end
end)
for n = 1, 1000 do assert(squares() == n * n) end

local function nest() return (string.gsub("x", "x", nest)) end
assert(select(2, pcall(nest)):find("stack overflow"))

local pipe = assert(io.popen("echo lattice | tr a-z A-Z"))
assert(pipe:read("a") == "LATTICE\n" and pipe:close())
assert(select(3, os.execute("exit 3")) == 3)
assert(select(2, os.execute("kill -TERM $$")) == "signal")

local file = assert(io.tmpfile())
assert(file:seek("set", 5 << 30) and file:write("far") and file:seek("end") == (5 << 30) + 3)
assert(os.date("!%F", 1 << 33) == "2242-03-16")
assert(("%5.2f %d %a"):format(math.pi, math.mininteger, 0.5) == " 3.14 -9223372036854775808 0x1p-1")
