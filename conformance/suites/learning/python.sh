#!/bin/bash
# A Python script imports its neighbour and writes a report, and cannot read its other neighbour.
# shellcheck source-path=SCRIPTDIR
source "${0%/*}/../servers/driver.sh"

mkdir -p app/out
echo 3,4 >app/in.csv
echo hush >app/unused
echo 'def total(row): return sum(map(int, row))' >app/sums.py
cat >app/job.py <<'END'
import csv, sys, tempfile, sums
with tempfile.TemporaryFile("w+") as scratch, open("app/out/report", "w") as report:
    scratch.write(open("app/in.csv").read())
    scratch.seek(0)
    print(sums.total(next(csv.reader(scratch))), file=report)
for path in sys.argv[1:]:
    open(path)
END

# The first run writes the cache of bytecode, and the second reads it.
for manifest in "$PWD"/{cold,warm}.toml; do
    "$clathra" learn -o "$manifest" python3 app/job.py
    rm app/out/report
done
rm -r app/__pycache__
cmp cold.toml warm.toml

echo 5,6 >app/in.csv
env --chdir=/ "$clathra" run -m "$manifest"
prints 11 cat app/out/report
"$clathra" run -m "$manifest" -- app/unused 2>refusal && exit 1
grep 'No such file.*app/unused' refusal

# Without the system view it learns Python's own files too, and so a bundle has them.
echo 'import json; print(json.dumps([1]))' >app/alone.py
"$clathra" learn --no-system -o alone.toml python3 app/alone.py
"$clathra" pack alone.toml -o alone.pack
"$clathra" run alone.pack &>answer
prints '[1]' cat answer
