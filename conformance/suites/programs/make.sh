#!/bin/bash
# A parallel, recursive build with gcc, of a static and a shared library; then a partial rebuild.
set -euo pipefail

mkdir parts
for number in 1 2 3 4; do
    echo "int part$number(void) { return $number; }" >"parts/part$number.c"
done
echo 'int twice(int n) { return 2 * n; }' >twice.c
cat >main.c <<'END'
#include <stdio.h>
int part1(void), part2(void), part3(void), part4(void), twice(int);
int main(void) { printf("%d\n", twice(part1() + part2() + part3() + part4())); }
END
cat >parts/Makefile <<'END'
libparts.a: part1.o part2.o part3.o part4.o ; ar rcsD $@ $^
END
cat >Makefile <<'END'
export CFLAGS = -O2 -pipe
main: main.o libtwice.so parts/libparts.a ; gcc main.o -L. -ltwice parts/libparts.a -o $@
libtwice.so: twice.c ; gcc -shared -fPIC $< -o $@
parts/libparts.a: $(wildcard parts/*.c) ; $(MAKE) -C parts
END

make -j2 --no-print-directory | sort
LD_LIBRARY_PATH=. ./main
sha256sum main libtwice.so parts/libparts.a
make

find . -type f -exec touch -d '1 hour ago' -r Makefile {} +
echo 'int part3(void) { return 30; }' >parts/part3.c
make --no-print-directory
LD_LIBRARY_PATH=. ./main

gcc -O2 -pthread "${0%/*}/libc.c" -o glibc
./glibc
